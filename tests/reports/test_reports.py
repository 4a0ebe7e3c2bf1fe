import errno
import os
from pathlib import Path

import numpy as np
import pytest
from profiling_fakes import scripted_report

from palmtop import PalmtopError, Report, hardware
from palmtop.backends import Choice
from palmtop.profiling.agreement import measure_agreement
from palmtop.reports.files import ReportFile
from palmtop.reports.terminal import summary


def test_the_summary_answers_first():
    assert summary(scripted_report([30, 10, 50, 20, 90], name="[bold]a.onnx")).plain.splitlines() == [
        f"[bold]a.onnx takes 40.0 ms on this machine ({hardware.host().name})",
        "",
        "  Setting    cpu, fp32, 2 threads (instruction set none)",
        "  Inputs     generated: x=1x4",
        "  Latency    40.0 ms ± 31.6 ms, median 30.0 ms, p95 82.0 ms",
        "  Range      10.0 ms to 90.0 ms in 5 runs",
        "  Rate       25.0 inferences/s, 200% CPU",
        "  Start      800 ms to the first result (load 200 ms, first run 500 ms)",
        "  Memory     120 MB at its peak (loading 120 MB, running 100 MB): within the generic budget of 256 MB",
    ]


def test_another_platform_is_disowned_in_the_first_line():
    first = summary(scripted_report([0.0123], platform="ios")).plain.splitlines()[0]
    assert "12.3 µs on this machine" in first and "not timed on an iOS device" in first


def test_agreement_on_generated_inputs_is_labelled():
    outputs = [{"y": np.arange(40.0)}] * 30
    report = scripted_report([1], agreement=measure_agreement([{}] * 30, outputs, outputs, real=False))
    assert "on 30 generated inputs: does not pass the gate" in summary(report).plain


def test_a_report_is_written_through_a_link_and_leaves_nothing_else(tmp_path):
    (tmp_path / "latest.json").symlink_to("run.json")
    file, report = ReportFile(tmp_path / "latest.json"), scripted_report([1, 2])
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
        ReportFile(tmp_path / "report.json").write(scripted_report([1]))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        ReportFile(pipe).write(report := scripted_report([1]))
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


def test_quantised_layers_mixed_details_and_scalars_read_plainly():
    choice = Choice({"a": "quantised", "b": "quantised", "c": "bf16"})
    report = scripted_report([1], choice=choice, details={"products": "bf16, int8", "attention": "fp32"})
    config = report.config.model_copy(update={"input_shapes": [{"x": (2,), "scale": ()}]})
    text = summary(report.model_copy(update={"config": config})).plain
    assert "2 layers already quantised, 1 layer in bf16" in text
    assert "(products bf16, int8; attention fp32)" in text and "x=2, scale=scalar" in text


def test_a_small_excess_is_not_rounded_to_nothing():
    assert "must fall by 1 MB" in scripted_report([1], loading_peak_mb=256.2).recommendations[0]
