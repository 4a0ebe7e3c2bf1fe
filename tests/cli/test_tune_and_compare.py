"""`tune`, `--config`, the presets and `compare` from end to end, on a tiny model."""

import json
import signal
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from profiling_fakes import linear_model, scripted_report

import palmtop
from palmtop.cli import main
from palmtop.commands.compare import _parse


@pytest.fixture(autouse=True)
def _beside_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(linear_model(), "linear.onnx")
    np.savez("rows.npz", x=np.random.default_rng(1).normal(size=(30, 64)).astype(np.float32))


def run(command):
    return CliRunner().invoke(main, command.split(), catch_exceptions=False)


@pytest.mark.slow
def test_what_tune_saves_is_what_the_other_commands_run(tmp_path, monkeypatch):
    assert run("tune -m linear.onnx --inputs rows.npz -b cpu --precision int8 --threads 1").exit_code == 0
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with palmtop.compile(config="../tuned.json") as model:
        assert (model.settings.precision, model.settings.threads, model.output_names) == ("int8", 1, ("y",))
    report = palmtop.profile(config="../tuned.json", iterations=2, advice_seconds=0, mode="memory")
    assert report.config.precision == "int8" and report.agreement.passes_gate


@pytest.mark.slow
def test_tune_saves_nothing_if_nothing_qualifies(tmp_path):
    result = run("tune -m linear.onnx -b cpu --precision fp32 --threads 1 --max-memory 1")
    assert result.exit_code == 1 and "over the budget of 1 MB" in result.stdout and "Saved" not in result.stderr
    assert not (tmp_path / "tuned.json").exists()


def test_low_memory_takes_the_smallest_precision_that_passes():
    with palmtop.compile("linear.onnx", preset="low-memory", inputs="rows.npz") as model:
        assert (list(model.choice.layers.values()), model.settings.threads) == (["int8"], 1)


@pytest.mark.slow
def test_two_settings_are_interleaved(tmp_path):
    result = run("compare threads=1 threads=1,batch-size=4096 -m linear.onnx --duration 1 -o - --fail-if-slower 50")
    comparison = json.loads(result.stdout)
    assert (comparison["method"], comparison["first"]["label"]) == ("interleaved", "threads=1")
    assert len(comparison["first"]["latencies_ms"]) == len(comparison["second"]["latencies_ms"]) >= 4
    assert result.exit_code == comparison["failed"]


@pytest.mark.parametrize(("ms", "status", "verdict"), [(10.5, 0, "cannot tell"), (20, 1, "slower"), (5, 0, "faster")])
def test_saved_reports_can_fail_a_build(tmp_path, ms, status, verdict):
    for name, latency in (("a.json", 10), ("b.json", ms)):
        (tmp_path / name).write_text(scripted_report([latency] * 20).model_dump_json())
    result = run("compare a.json b.json --fail-if-slower 10")
    assert result.exit_code == status and verdict in result.stdout.lower()


def test_a_format_without_an_output_goes_to_stdout_or_a_file_of_its_own_suffix(tmp_path, monkeypatch):
    (tmp_path / "a.json").write_text(scripted_report([1]).model_dump_json())
    assert "cannot tell" in run("compare a.json a.json -f csv").stdout.splitlines()[2]
    monkeypatch.setattr("palmtop.commands.profile.profile_model", lambda *arguments: scripted_report([1]))
    run("profile -m linear.onnx -f html")
    assert [path.name for path in tmp_path.glob("profiling_report.*")] == ["profiling_report.html"]


def test_a_disk_that_fills_meanwhile_leaves_the_summary(tmp_path, monkeypatch):
    (tmp_path / "a.json").write_text(scripted_report([1]).model_dump_json())
    monkeypatch.setattr("pathlib.Path.write_bytes", Mock(side_effect=OSError(28, "No space left on device")))
    result = run("compare a.json a.json -o b.json")
    assert result.exit_code == 1 and "Cannot tell" in result.stdout
    assert "No space left" in result.stderr and "Saved" not in result.stderr


def test_a_second_ctrl_c_does_not_lose_what_the_first_saves(tmp_path, monkeypatch):
    def profile_model(*arguments):
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        raise palmtop.Interrupted(scripted_report([1]))

    monkeypatch.setattr("palmtop.commands.profile.profile_model", profile_model)
    assert run("profile -m linear.onnx").exit_code == 130 and (tmp_path / "profiling_report.json").exists()


def test_a_setting_is_read_as_it_is_typed():
    assert _parse("model=a,b.onnx, no-fuse,threads=2,shape=x=1x4,option=k=v") == {
        "model": "a,b.onnx", "no_fuse": True, "threads": 2, "shape": ["x=1x4"], "option": ["k=v"],
    }  # fmt: skip


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compare a.json threads=1", "cannot be compared with a setting"),
        ("compare a.json a.json --threads 1", "does not apply to saved reports"),
        ("compare a.json missing.json", "Cannot read missing.json"),
        ("compare a.json a.json -o a.json", "it holds the first report"),
        ("compare treads=1 threads=2", "'treads'"),
        ("compare threads=two threads=2", "threads must be a whole number"),
        ("compare precision threads=2", "is no setting"),
        ("compare fp32 int8", "write precision=fp32"),
        ("compare linear.onnx linear.onnx", "write model=linear.onnx"),
        ("profile -b auto --accelerator gpu", "Name it with -b"),
        ("bench -b auto", "one backend at a time"),
        ("tune -p ios -b nnapi", "does not exist on ios"),
        ("tune -m missing.onnx -b cpu --precision fp32", "missing.onnx"),
        ("tune -m linear.onnx -o missing/tuned.json", "Cannot write"),
    ],
)
def test_what_is_impossible_is_refused(tmp_path, command, message):
    (tmp_path / "a.json").write_text(scripted_report([1]).model_dump_json())
    result = run(command)
    assert result.exit_code == 1 and message in result.stderr
