import errno
import os
from pathlib import Path

import pytest
from report_fakes import plain_report

from palmtop import PalmtopError, Report
from palmtop.reports.files import ReportFile


def test_a_report_is_written_through_a_link_and_leaves_nothing_else(tmp_path):
    (tmp_path / "latest.json").symlink_to("run.json")
    file, report = ReportFile(tmp_path / "latest.json"), plain_report([1, 2])
    assert [path.name for path in tmp_path.iterdir()] == ["latest.json"]
    file.write(report)
    assert Report.model_validate_json((tmp_path / "run.json").read_bytes()) == report
    assert sorted(path.name for path in tmp_path.iterdir()) == ["latest.json", "run.json"]


def test_a_full_disk_keeps_the_old_report(tmp_path, monkeypatch):
    def write_half(path, content):
        path.write_text(content[:10].decode())
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "report.json").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(PalmtopError, match="No space left"):
        ReportFile(tmp_path / "report.json").write(plain_report([1]))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        ReportFile(pipe).write(report := plain_report([1]))
        assert Report.model_validate_json(reader.read()) == report


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing/report.json", "its folder does not exist"),
        ("", "it is a folder"),
        ("model.onnx", "gives no report format"),
    ],
)
def test_a_bad_destination_is_refused_at_once(tmp_path, name, message):
    with pytest.raises(PalmtopError, match=message):
        ReportFile(tmp_path / name)
