import codecs
import json
import os
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
from profiling_fakes import REAL_INPUTS, ScriptedExecutor, exact_outputs, linear_model

import palmtop
from palmtop.backends.backend import Capabilities
from palmtop.commands.tune import _lasting_path
from palmtop.errors import Interrupted
from palmtop.profiling.request import make_request
from palmtop.profiling.tuning import search

BACKENDS = {
    "cpu": Capabilities(("core",), ("fp32", "bf16", "int8", "int4")),
    "vulkan": Capabilities(("chip",), ("fp32",), uses_threads=False),
    "opencl": Capabilities(("emulator",), ("fp32",), uses_threads=False, software=True),
}
MS = {"fp32": 60, "bf16": 30, "int8": 20, "int4": 10}
MB = {"fp32": 400.0, "bf16": 200.0, "int8": 300.0, "int4": 50.0}


@pytest.fixture
def executor(monkeypatch):
    """Four threads are slower than two, and int4 is inaccurate."""

    def seconds(run):
        backend, precision, threads = run.settings[:3]
        return {"cpu": MS[precision] * {1: 1.8, 2: 1, 4: 1.3}[threads], "vulkan": 70, "opencl": 1}[backend] / 1000

    executor = ScriptedExecutor(seconds, lambda s: MB[s.precision], {"int4": 0.5}, BACKENDS, default_threads=4)
    monkeypatch.setattr("palmtop.profiling.executors.session.open_executor", lambda *place: nullcontext(executor))
    monkeypatch.setattr("palmtop.profiling.executors.session.ProfilingSession._references", exact_outputs(REAL_INPUTS))
    return executor


def tune(**flags):
    return palmtop.tune("model", **{"inputs": REAL_INPUTS, "max_memory": 1000} | flags)


def test_the_fastest_setting_inside_the_gate_wins(executor):
    result = tune()
    assert (result.settings.backend, result.settings.precision, result.settings.threads) == ("cpu", "int8", 2)
    assert result.candidates[0].latency_ms == pytest.approx(20) and result.candidates[0].agreement.passes_gate
    (int4,) = (candidate for candidate in result.candidates if candidate.precision == "int4")
    assert "gate" in int4.objections[0] and {candidate.backend for candidate in result.candidates} == {"cpu", "vulkan"}


def test_the_budget_and_the_deadline_constrain_it(executor, tmp_path):
    assert tune(max_memory=256).settings.precision == "bf16"
    (path := tmp_path / "tuned.json").write_text("earlier")
    result = tune(max_memory=256, deadline=25, output=path)
    assert result.settings is None and all(candidate.objections for candidate in result.candidates)
    assert path.read_text() == "earlier"


def test_a_device_that_heats_up_does_not_favour_what_was_timed_only_once(executor):
    seconds = executor.seconds
    executor.seconds = lambda run: seconds(run) * (3 if run.process >= 9 else 1)
    result = tune()
    assert (result.settings.precision, result.settings.threads, result.candidates[0].turns) == ("int8", 2, 5)


def test_the_deadline_is_not_judged_on_one_short_sample(executor):
    executor.seconds = lambda run: 0.05 if (run.process, run.number) == (0, 12) else 0.02
    assert tune(precision="int8", threads=2, backend="cpu", deadline=25).settings
    executor.seconds = lambda run: 0.05 if executor.processes > first else 0.02
    first = executor.processes
    assert not tune(precision="int8", threads=2, backend="cpu", deadline=25).settings


def test_a_busy_machine_gets_a_note(executor):
    assert "favours fewer threads" not in tune().notes[0]
    executor.facts["others_cpu_seconds"] = 10.0
    assert "favours fewer threads" in tune().notes[0]


def test_an_option_stays_with_its_backend(executor, tmp_path, monkeypatch):
    monkeypatch.setattr("palmtop.profiling.request.check_options", lambda settings: None)
    (tmp_path / "old.json").write_text(json.dumps({"settings": {"backend": "vulkan", "accelerator": "chip"}}))
    settings = tune(config=tmp_path / "old.json").settings
    assert (settings.backend, settings.accelerator) == ("cpu", None)


def test_a_tuning_of_a_proto_never_falls_back_to_the_default_model(executor, tmp_path):
    path = tmp_path / "tuned.json"
    palmtop.tune(linear_model(), precision="fp32", threads=1, max_memory=1000, output=path)
    with pytest.raises(palmtop.SettingsError, match="Give the same model"):
        make_request(config=path)
    assert make_request("model", config=path).settings.threads == 1


def test_the_path_of_a_pipe_is_not_saved(tmp_path):
    (file := tmp_path / "texts.txt").touch()
    reader, writer = os.pipe()
    with os.fdopen(reader), os.fdopen(writer, "w"):
        assert (_lasting_path(file), _lasting_path(f"/dev/fd/{reader}")) == (str(file), None)


def test_a_given_flag_is_not_varied(executor):
    assert {candidate.flags for candidate in tune(precision="bf16", threads=4, backend="cpu").candidates} == {
        "-b cpu --precision bf16 --threads 4"
    }


def test_presets_change_the_goal(executor, monkeypatch):
    small, frugal = tune(preset="low-memory").settings, tune(preset="low-power")
    assert (small.precision, small.threads, frugal.settings.precision, frugal.settings.threads) == (
        "bf16",
        1,
        "int8",
        1,
    )
    assert "no sensor" in frugal.notes[0]
    executor.sensors.why_no_energy = None
    monkeypatch.setattr(search, "_joules", lambda candidate: candidate.latency_ms * (2 + candidate.settings.threads))
    assert tune(preset="low-power").settings.threads == 2
    assert palmtop.profile("model", preset="low-power", precision="fp32", advice_seconds=0).config.threads == 2


def test_auto_takes_the_fastest_real_backend(executor):
    assert palmtop.profile("model", backend="auto", threads=2, advice_seconds=0).config.backend == "cpu"
    assert palmtop.profile("model", backend="auto", threads=1, advice_seconds=0).config.backend == "vulkan"


def test_ctrl_c_saves_the_best_so_far(executor, tmp_path):
    seconds = executor.seconds
    executor.seconds = lambda run: seconds(run) if run.settings.precision != "int8" else interrupt()
    with pytest.raises(Interrupted):
        tune(output=tmp_path / "tuned.json")
    assert make_request(config=tmp_path / "tuned.json").settings.precision == "bf16"


def test_a_device_that_drops_leaves_what_was_measured(executor, tmp_path):
    executor.errors["int8"] = palmtop.DeviceError("The phone is gone.")
    with pytest.raises(palmtop.DeviceError):
        tune(output=tmp_path / "tuned.json")
    assert make_request(config=tmp_path / "tuned.json").settings.precision == "bf16"
    del executor.errors["int8"]
    executor.outputs = Mock(side_effect=palmtop.DeviceError("The phone is gone."))
    with pytest.raises(palmtop.DeviceError):
        palmtop.profile("model", precision="int8", output=tmp_path / "run.json")
    report = palmtop.report(tmp_path / "run.json")
    assert (report.interrupted, report.total_operations) == (True, 100)
    assert report.not_measured["agreement"] == "the run was interrupted"


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_flag_wins_over_a_preset_and_that_over_the_saved_file(executor, tmp_path, encoding):
    tune(output=(path := tmp_path / "tuned.json"), platform="ios")
    path.write_bytes(codecs.encode(path.read_text().replace("\n", "\r\n"), encoding))
    request = make_request(config=path)
    assert (request.model, request.platform, *request.settings[:3]) == ("model", "ios", "cpu", "int8", 2)
    assert make_request(config=path, preset="low-memory").settings[1:3] == ("auto", 1)
    assert make_request("other", config=path, preset="low-memory", threads=3).settings[1:3] == ("auto", 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ('{"settings": {"threads": 2,}}', "not valid JSON at line 1"),
        ("[1]", "holds no tuned settings"),
        ({"schema_version": 1, "config": {}}, "holds no tuned settings"),
        ({"schema_version": 2, "settings": {}}, "newer palmtop"),
        ({"settings": {"treads": 2}}, "'treads'"),
        ({"settings": {"threads": [2]}}, "threads cannot be"),
        ({"settings": {"threads": 0}}, "threads must be"),
        ({"settings": {"no_fuse": "false"}}, "no_fuse cannot be"),
        ({"settings": {"preset": "quick"}}, "--preset cannot be"),
        ({"settings": {"platform": "ios", "backend": "nnapi"}}, "does not exist on ios"),
        ({"inputs": "given arrays", "settings": {"precision": "auto"}}, "Give the same inputs"),
        ({"inputs": "/dev/stdin", "settings": {"precision": "auto", "inputs": None}}, "Give the same inputs"),
    ],
)
def test_a_bad_saved_file_is_refused_by_its_cause(tmp_path, content, message):
    (tmp_path / "tuned.json").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(palmtop.SettingsError, match=message):
        palmtop.compile("model", config=tmp_path / "tuned.json")
