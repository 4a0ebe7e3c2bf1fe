"""A process that is killed at any step of a write leaves the old result or the new, and the next write clears up."""

import itertools
import json
import os
import signal
import sys

import pytest
from pydantic import BaseModel

from palmtop.backends import cache
from palmtop.exporting.folder import MANIFEST, ExportFolder, hashes
from palmtop.machines.drafts import draft_folder
from palmtop.reports.files import ReportFile

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

FILE_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "fcntl.flock", "mmap.__new__"}


def kills(write):
    """Runs `write` in a child again and again, killed one call to the file system later each time."""
    for step in itertools.count():
        if not (child := os.fork()):
            events = itertools.count()

            def die(event, arguments, step=step, events=events):
                if event in FILE_EVENTS and next(events) == step:
                    os.kill(os.getpid(), signal.SIGKILL)

            try:
                sys.addaudithook(die)
                write()
                os._exit(0)
            finally:
                os._exit(1)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            assert status == 0 and step > 3
            return
        yield


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def test_a_cache_entry(tmp_path):
    path = tmp_path / f"{'0' * 32}{cache.SUFFIX}"

    def store(content):
        cache.store(path, cache.Build({}, {"data": cache.Section.of(content)}), {})

    store(b"old")
    for _ in kills(lambda: store(b"new")):
        assert cache.fetch(path).sections["data"] in (b"old", b"new")
        store(b"old")
        assert names(tmp_path) == [path.name]


class Record(BaseModel):
    age: str


@pytest.mark.parametrize("kind", ["profile", "tune"])
def test_a_report_or_tuned_settings(tmp_path, kind):
    def save(age):
        ReportFile(tmp_path / "saved.json", kind=kind).write(Record(age=age))

    save("old")
    for _ in kills(lambda: save("new")):
        assert json.loads((tmp_path / "saved.json").read_text())["age"] in ("old", "new")
        save("old")
        assert names(tmp_path) == ["saved.json"]


def test_an_export_over_an_earlier_one(tmp_path):
    def export(age):
        with ExportFolder(tmp_path).draft() as draft:
            (draft / age).mkdir()
            for name in ("weights", f"{age}/library"):
                (draft / name).write_text(age)
            (draft / MANIFEST).write_text(json.dumps({"files": hashes(draft)}))

    export("old")
    (tmp_path / "notes").write_text("mine")
    for _ in kills(lambda: export("new")):
        export("old")
        assert [name for name in names(tmp_path) if name != "new"] == [
            "notes",
            "old",
            "old/library",
            MANIFEST,
            "weights",
        ]


def test_a_draft_in_use_and_other_files_are_left_alone(tmp_path):
    (tmp_path / ".palmtop-draft-of-mine").mkdir()
    with draft_folder(tmp_path) as first, draft_folder(tmp_path) as second:
        assert first.is_dir() and second.is_dir()
    assert names(tmp_path) == [".palmtop-draft-of-mine"]
