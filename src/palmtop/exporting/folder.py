"""The folder of an export. It is built apart and moved in last, and only palmtop's own files are replaced."""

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
"""Its `files` give the hash of each file that was written, by its path in the folder.

While files are being replaced, `arriving` gives those of the new ones, so that the next export can mend a killed one.
"""


class ExportFolder:
    """A new or empty folder, or an earlier export. Making one proves that it can be used, and changes nothing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path):
            raise SettingsError("--output is empty. Name a folder for the export.")
        self.name, self._path = printable(path), Path(os.path.realpath(expand_home(path)))
        with self._explaining_errors():
            self._earlier = self._own_files()

    def check_apart_from(self, first_read: FirstRead) -> None:
        """Refuse to replace or delete a file that the command reads."""
        if found := first_read([self._path / name for name in (*self._earlier, MANIFEST)]):
            path, role = found
            raise self._refusal(f"that would replace the earlier export, whose {path.name} holds {role}")

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder. If the block ends well, having written the manifest, its files become the export."""
        home = next(folder for folder in (self._path, *self._path.parents) if folder.exists())
        with self._explaining_errors(), draft_folder(home) as private:
            (draft := private / "export").mkdir()
            yield draft
            if self._path.exists():
                self._merge(draft)
            else:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                draft.rename(self._path)

    def _merge(self, draft: Path) -> None:
        """File by file, so that what the user built beside them stays. A library refuses another export's weights."""
        old, new = self._own_files(), [name for name in _files_in(draft) if name != MANIFEST]
        for name in new:
            if name not in old and os.path.lexists(self._path / name):
                raise self._refusal(f"it holds a {name} that palmtop did not write")
            if blocker := next((x for x in (self._path / name).parents if x.is_file()), None):
                raise self._refusal(f"its file {blocker.name} is where a folder must go")
        arriving = {name: content_name(draft / name) for name in new}
        (interim := draft.with_name(MANIFEST)).write_text(json.dumps({"files": old, "arriving": arriving}))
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
        """Those of the earlier export that are still there, with their hashes."""
        if not self._path.exists():
            return {}
        if not (self._path / MANIFEST).exists():
            if any(not entry.name.startswith(".") for entry in self._path.iterdir()):
                raise self._refusal("it is not empty, and holds no earlier export")
            return {}
        try:
            manifest = json.loads((self._path / MANIFEST).read_bytes())
            listed, arriving = dict(manifest["files"]), dict(manifest.get("arriving", {}))
        except (ValueError, KeyError, TypeError):
            raise self._refusal(f"its {MANIFEST} is damaged") from None
        names = (listed | arriving).keys() & _files_in(self._path)  # so a name that leads outside means nothing
        present = {name: content_name(self._path / name) for name in sorted(names)}
        for name, found in present.items():
            if found not in (listed.get(name), arriving.get(name)):
                raise self._refusal(f"{name} was changed after it was exported")
        return present

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._refusal((error.strerror or str(error)).lower()) from None

    def _refusal(self, cause: str) -> SettingsError:
        return SettingsError(f"Cannot export into {self.name}: {cause}. Choose another --output.")


def hashes(folder: Path) -> dict[str, str]:
    return {name: content_name(folder / name) for name in _files_in(folder)}


def _files_in(folder: Path) -> list[str]:
    paths = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.is_file() and not path.is_symlink())
