"""The folder of an export. Files are built elsewhere and moved in last, and only palmtop's own files are replaced."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from palmtop.errors import SettingsError
from palmtop.importers.paths import FirstRead, expand_home, printable
from palmtop.machines.drafts import draft_folder
from palmtop.machines.store import content_name

MANIFEST = "palmtop-export.json"
"""The manifest's `files` give the hash of each exported file, by its path in the folder.

While files are being replaced, `arriving` gives the new files' hashes, so that the next export can recover if this one
is killed.
"""


class ExportFolder:
    """A folder that is new, is empty, or holds an earlier export. The constructor checks this and changes nothing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path):
            raise SettingsError("--output is empty. Name a folder for the export.")
        self.name = printable(path)
        self._path = Path(os.path.realpath(expand_home(path)))
        with self._explaining_errors():
            self._earlier = self._own_files()

    def check_apart_from(self, first_read: FirstRead) -> None:
        """Refuse to replace or delete a file that the command reads."""
        if found := first_read([self._path / name for name in (*self._earlier, MANIFEST)]):
            path, role = found
            raise self._error(f"that would replace the earlier export, whose {path.name} holds {role}")

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Yield an empty folder. If the block writes the manifest and succeeds, the files become the export."""
        nearest_existing = next(folder for folder in (self._path, *self._path.parents) if folder.exists())
        with self._explaining_errors(), draft_folder(nearest_existing) as private:
            draft = private / "export"
            draft.mkdir()
            yield draft
            if self._path.exists():
                self._merge(draft)
            else:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                draft.rename(self._path)

    def _merge(self, draft: Path) -> None:
        """Move the draft in file by file, so that what the user keeps beside the export stays.

        An interrupted merge cannot give wrong answers, because a library refuses the weights of another export.
        """
        old = self._own_files()
        new = [name for name in _files_in(draft) if name != MANIFEST]
        for name in new:
            if name not in old and os.path.lexists(self._path / name):
                raise self._error(f"it holds a {name} that palmtop did not write")
            if blocker := next((x for x in (self._path / name).parents if x.is_file()), None):
                raise self._error(f"its file {blocker.name} is where a folder must go")
        arriving = {name: content_name(draft / name) for name in new}
        interim = draft.with_name(MANIFEST)
        interim.write_text(json.dumps({"files": old, "arriving": arriving}))
        interim.replace(self._path / MANIFEST)
        for name in new:
            (self._path / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(self._path / name)
        for name in old.keys() - new:
            (self._path / name).unlink()
            with suppress(OSError):
                os.removedirs((self._path / name).parent)
        (draft / MANIFEST).replace(self._path / MANIFEST)

    def _own_files(self) -> dict[str, str]:
        """The hash of each file of the earlier export that is still there. It refuses a folder where one was edited."""
        if not self._path.exists():
            return {}
        if not (self._path / MANIFEST).exists():
            if any(not entry.name.startswith(".") for entry in self._path.iterdir()):
                raise self._error("it is not empty, and holds no earlier export")
            return {}
        try:
            manifest = json.loads((self._path / MANIFEST).read_bytes())
            listed = dict(manifest["files"])
            arriving = dict(manifest.get("arriving", {}))
        except (ValueError, KeyError, TypeError):
            raise self._error(f"its {MANIFEST} is damaged") from None
        # Only files that are found in the folder count, so a listed path that leads outside it is ignored.
        names = (listed | arriving).keys() & _files_in(self._path)
        present = {name: content_name(self._path / name) for name in sorted(names)}
        for name, found in present.items():
            if found not in (listed.get(name), arriving.get(name)):
                raise self._error(f"{name} was changed after it was exported")
        return present

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._error((error.strerror or str(error)).lower()) from None

    def _error(self, cause: str) -> SettingsError:
        return SettingsError(f"Cannot export into {self.name}: {cause}. Choose another --output.")


def hashes(folder: Path) -> dict[str, str]:
    """The hash of every file under the folder, by its relative path."""
    return {name: content_name(folder / name) for name in _files_in(folder)}


def _files_in(folder: Path) -> list[str]:
    paths = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.is_file() and not path.is_symlink())
