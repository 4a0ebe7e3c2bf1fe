"""An export replaces only what palmtop wrote."""

import json

import pytest

from palmtop.errors import SettingsError
from palmtop.exporting.folder import MANIFEST, ExportFolder, hashes
from palmtop.exporting.naming import identifier


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def export(path, files, fail=False):
    with ExportFolder(path).draft() as draft:
        write(draft, files)
        if fail:
            raise KeyboardInterrupt
        write(draft, {MANIFEST: json.dumps({"files": hashes(draft)})})


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.name != MANIFEST)
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in paths}


def test_a_second_export_replaces_the_first_and_keeps_what_the_user_added(tmp_path):
    export(out := tmp_path / "new" / "out", {"a": "1", "old/deep/b": "1", "lib/c": "1"})
    write(out, {"lib/mine": "mine"})
    export(out, {"a": "2", "d": "2"})
    assert contents(out) == {"a": "2", "d": "2", "lib": False, "lib/mine": "mine"}


def test_an_interruption_leaves_things_as_they_were(tmp_path):
    export(tmp_path / "earlier", {"a": "1"})
    for name in "earlier", "new/deep":
        with pytest.raises(KeyboardInterrupt):
            export(tmp_path / name, {"a": "2"}, fail=True)
    assert contents(tmp_path) == {"earlier": False, "earlier/a": "1"}


@pytest.mark.parametrize(
    ("earlier", "mine", "message"),
    [
        (None, {"notes": "mine"}, "it is not empty, and holds no earlier export"),
        ({"a": "1"}, {"a": "mine"}, "a was changed after it was exported"),
        ({"a": "1"}, {"z/b": "mine"}, "it holds a z/b that palmtop did not write"),
        ({"a": "1"}, {"z": "mine"}, "its file z is where a folder must go"),
        ({"a": "1"}, {MANIFEST: "[1]"}, "is damaged"),
    ],
)
def test_the_user_s_files_are_never_lost(tmp_path, earlier, mine, message):
    if earlier:
        export(tmp_path, earlier)
    write(tmp_path, mine)
    before = contents(tmp_path)
    with pytest.raises(SettingsError, match=message):
        export(tmp_path, {"a": "2", "z/b": "2"})
    assert contents(tmp_path) == before


def test_a_manifest_cannot_name_files_outside_its_folder(tmp_path):
    write(tmp_path, {"mine": "mine"})
    write(tmp_path / "out", {MANIFEST: json.dumps({"files": {"../mine": hashes(tmp_path)["mine"]}})})
    export(tmp_path / "out", {"a": "1"})
    assert (tmp_path / "mine").read_text() == "mine"


def test_a_file_is_no_folder(tmp_path):
    write(tmp_path, {"file": "mine"})
    for path in tmp_path / "file", tmp_path / "file" / "below":
        with pytest.raises(SettingsError, match="not a directory"):
            export(path, {"a": "1"})


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("google/ViT-base", "vit_base_model"),
        ("nets/3D Détecteur.ONNX", "m3d_detecteur_model"),
        ("my_model", "my_model"),
        ("pthread", "pthread_model"),
        ("模型", "model"),
        ("", "model"),
    ],
)
def test_any_title_gives_an_identifier(title, name):
    assert identifier(title) == name
