"""Devices, settings, caches and statistics, as the Android library handles them."""

import os
from pathlib import Path

import numpy as np
import pytest
from exports import output_of
from nnapi_stand_in import CPU, GPU, NPU, SONAME, device, link
from op_cases import BATCH, LENGTH, Case

import palmtop
from palmtop.backends.accelerators import Accelerator
from palmtop.backends.backend import find_backend
from palmtop.backends.native.platforms import PLATFORMS
from palmtop.backends.nnapi import native as engine
from palmtop.backends.nnapi import survey
from palmtop.backends.nnapi.plan import OPERATIONS
from palmtop.backends.settings import Settings
from palmtop.errors import InputError, SettingsError, UnsupportedError
from palmtop.events import Batch, Schedule
from palmtop.exporting import toolchain
from palmtop.exporting.local import run_here, stream_here
from palmtop.exporting.targets import ExportRequest, android
from palmtop.graph import Graph, interpret, ops

pytestmark = pytest.mark.slow

NO_TANH = f"-{OPERATIONS['TANH']}"
DRIVERS = device("vendor-cpu", CPU, 4), device("vendor-gpu", GPU, 4), device("vendor-dsp", NPU, 4)


def layer(seed=0, activation=ops.tanh):
    case = Case(np.random.default_rng(seed))
    x = case.input(BATCH, LENGTH, 8)
    return Graph((x,), {"y": activation(case.linear(x, 8), name="squash")})


def rows(length=3, batch=1):
    return {"x0": np.ones((batch, length, 8), np.float32)}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return link(layer(), tmp_path_factory.mktemp("layer"))


@pytest.mark.parametrize(
    ("asked", "ran"),
    [(None, "vendor-dsp"), ("gpu", "vendor-gpu"), ("cpu,npu", "vendor-cpu"), ("nnapi-reference", "nnapi-reference")],
)
def test_the_device_that_was_asked_for_runs_and_is_named(nnapi, library, asked, ran):
    nnapi.pose(*DRIVERS)
    details = nnapi.run(library, rows(), **{"accelerator": asked} if asked else {}).details
    assert details["device"] == nnapi.calls("compile")[0]["device"] == ran
    assert "refusals" not in details


def test_a_device_that_is_passed_over_is_reported_with_its_reason(nnapi, library):
    nnapi.pose(device("vendor-dsp", NPU, 4, NO_TANH), device("vendor-gpu", GPU, 3))
    details = nnapi.run(library, rows()).details
    assert [details[name] for name in ("device", "device_type", "feature_level")] == ["vendor-gpu", "gpu", "3"]
    assert details["refusals"] == "vendor-dsp does not take TANH (squash)"


@pytest.mark.parametrize(
    ("driver", "asked", "message"),
    [
        (device("dsp", NPU, 4, NO_TANH), "npu", r"dsp does not take TANH \(squash\).*cpu_fallback=true"),
        (device("mali", GPU, 4), "npu", r"'npu' is not among.*mali \(gpu\), nnapi-reference \(cpu\)"),
        (device("mali", GPU, 4), "mail,cpu", "'mail,cpu' is not among"),
        (device("dsp", NPU, 4, "broken"), "npu,cpu", "failed to compile the model on dsp: OP_FAILED"),
        (device("dsp", NPU, 4, "failing"), "npu,cpu", "failed to run the model on dsp: OP_FAILED"),
        (device("dsp", NPU, 4, "slow=101"), "npu", "on dsp: MISSED_DEADLINE.*Raise timeout_ms"),
    ],
)
def test_nothing_falls_back_to_the_cpu_in_silence(nnapi, library, driver, asked, message):
    nnapi.pose(driver)
    with pytest.raises(UnsupportedError, match=message):
        nnapi.run(library, rows(), accelerator=asked, timeout_ms=100)


def test_the_cpu_takes_the_rest_when_it_is_allowed_to(nnapi, library):
    nnapi.pose(device("dsp", NPU, 4, NO_TANH))
    details = nnapi.run(library, rows(), rows(4), accelerator="npu", cpu_fallback="true", timeout_ms=100).details
    assert [call["devices"] for call in nnapi.calls("compile")] == [2, 2]
    assert details["cpu_fallback"] == "nnapi-reference runs at least 1 of 3 operations"
    assert (details["mean_hardware_ms"], details["timeout_ms"]) == ("not measured", "none (it needs one device)")


def test_a_phone_with_no_nnapi_or_an_old_one_says_so(library, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with pytest.raises(UnsupportedError, match="NNAPI cannot be loaded here"):
        run_here(library, [rows()])
    (tmp_path / SONAME).write_bytes(toolchain.stub(PLATFORMS["linux-x64"], SONAME, ["ANeuralNetworksModel_create"]))
    with pytest.raises(UnsupportedError, match="Before Android 10"):
        run_here(library, [rows()])


def test_it_never_runs_on_this_machine():
    with pytest.raises(UnsupportedError, match="NNAPI runs only on Android"):
        palmtop.compile("no-model-is-read", backend="nnapi")


@pytest.mark.parametrize(
    ("preset", "ran", "preference", "concurrency", "seconds"),
    [
        ("performance", "vendor-gpu", 2, "4", 2),
        ("balanced", "vendor-dsp", 1, "2", 5),
        ("low-power", "vendor-dsp", 0, "1", 10),
        ("low-memory", "vendor-dsp", 0, "1", 10),
    ],
)
def test_presets_reach_the_driver(nnapi, tmp_path, preset, ran, preference, concurrency, seconds):
    nnapi.pose(*DRIVERS)
    assert nnapi.run(link(layer(), tmp_path, preset=preset), rows()).details["concurrency"] == concurrency
    (compiled,), (executed,) = nnapi.calls("compile"), nnapi.calls("execute")
    assert (compiled["device"], compiled["preference"], compiled["relaxed"]) == (ran, preference, False)
    assert executed["timeout"] == seconds * 10**9


def test_android_10_caps_the_settings(nnapi, library):
    nnapi.pose(level=3)
    details = nnapi.run(library, rows(), concurrency=8, timeout_ms=500).details
    assert details["concurrency"] == "2 (the most on Android 10)"
    assert details["timeout_ms"] == "none (it needs feature level 4)"


@pytest.mark.parametrize(("threshold", "preference"), [(0, "single"), (2**50, "low-power")])
def test_little_free_memory_means_low_power(nnapi, tmp_path, monkeypatch, threshold, preference):
    monkeypatch.setattr(engine, "LITTLE_MEMORY_KB", threshold)
    assert nnapi.run(link(layer(), tmp_path), rows()).details["preference"] == preference


@pytest.mark.parametrize(
    ("name", "value"),
    [("concurrency", 0), ("concurrency", 9), ("timeout_ms", 99), ("preference", "fast"), ("mapped_weights", "maybe")],
)
def test_impossible_options_are_refused_before_any_work_and_again_in_an_app(nnapi, library, name, value):
    with pytest.raises(SettingsError, match=f"{name} must be"):
        find_backend("nnapi").check_options(Settings("nnapi", options=((name, str(value)),)))
    with pytest.raises(SettingsError, match=name):
        nnapi.run(library, rows(), **{name: value})


def test_weights_are_mapped_unless_that_is_turned_off(nnapi, library):
    results = []
    for mapped in True, False:
        results.append(nnapi.run(library, rows(), mapped_weights=str(mapped).lower()).outputs[0]["y"])
        assert nnapi.calls("compile")[0]["mapped"] == mapped
    np.testing.assert_array_equal(*results)


def test_the_cache_token_follows_graph_weights_sizes_and_options(nnapi, library, tmp_path):
    def token(library, feed, **options):
        nnapi.run(library, feed, **{"cache_dir": tmp_path, "preference": "single"} | options)
        return nnapi.calls("compile")[0]["token"]

    others = link(layer(seed=1), tmp_path), link(layer(activation=ops.exp), tmp_path)
    tokens = [token(other, rows()) for other in (library, *others, link(layer(), tmp_path, precision="fp16"))]
    tokens += [token(library, rows(1, 3)), token(library, rows(), preference="sustained")]
    assert len(set(tokens)) == len(tokens)
    assert token(link(layer(), tmp_path), rows()) == tokens[0]
    assert token(library, rows(), cache_dir="") == ""
    with pytest.raises(SettingsError, match="is no folder"):
        token(library, rows(), cache_dir=library.path)


def test_statistics_count_what_happened(nnapi, library):
    nnapi.pose(device("dsp", NPU, 4, "slow=2"), device("mali", GPU, 4, "untimed"))
    details = nnapi.run(library, rows(), rows(4), rows(), rows(batch=0), rows()).details
    assert [details[name] for name in ("compilations", "cache_hits", "executions")] == ["2", "2", "4"]
    assert float(details["compile_ms"]) > 0
    assert float(details["mean_hardware_ms"]) >= 2
    assert nnapi.run(library, rows(), accelerator="gpu").details["mean_hardware_ms"] == "not measured"


def test_the_runner_times_a_batch_apart_from_the_single_runs(nnapi, library):
    nnapi.pose(device("dsp", NPU, 4, "slow=100"))
    *_, finished = stream_here(library, [rows()], Schedule(traced=3), options={"concurrency": "4"})
    assert finished.details["executions"] == "2"
    assert finished.details["batched_rate"].endswith(" a second, 4 at once")
    at_once = [call["at_once"] for call in nnapi.calls("execute")]
    assert (at_once[:2], len(at_once), max(at_once)) == ([1, 1], 14, 4)


def test_java_runs_a_batch_and_reads_the_statistics(nnapi, stand_in, tmp_path):
    nnapi.pose(device("dsp", NPU, 4), device("mali", GPU, 4, "slow=200"))
    graph, folder = layer(), tmp_path / "export"
    android.export(ExportRequest(graph, Settings("nnapi"), "layer", "android-x64", "layer", print, rows()), folder)
    assert "Android 15 deprecates" in (folder / "README.md").read_text()
    libraries = folder / "src/main/jniLibs/x86_64"
    for soname in PLATFORMS["android-x64"].libraries:
        (libraries / soname).write_bytes(toolchain.stub(PLATFORMS["linux-x64"], soname, ()))
    output_of("javac", "-d", folder, *folder.rglob("Layer.java"), Path(__file__).with_name("Batch.java"))
    environment = os.environ | {"LD_LIBRARY_PATH": f"{libraries}:{stand_in.parent}"}
    command = "java", "-Xcheck:jni", "-cp", folder, "Batch", folder / "src/main/assets/layer.weights"
    *values, ran, compilations, executions = output_of(*command, env=environment).split()
    expected = [interpret(graph, {"x0": rows(1)["x0"] * length / 8})["y"].flat[-1] for length in range(1, 7)]
    np.testing.assert_allclose(list(map(float, values)), expected, atol=1e-5)
    assert (ran, compilations, executions) == ("mali", "6", "6")
    assert max(call["at_once"] for call in nnapi.calls("execute")) == 3


def test_memory_levels_off_over_500_shapes(nnapi, library):
    feeds = [rows(length, batch) for length in range(1, 101) for batch in range(5)]
    events = stream_here(library, feeds, Schedule(iterations=3 * len(feeds), batch_seconds=0))
    resident = [event.resident_mb for event in events if isinstance(event, Batch)]
    assert max(call["alive"] for call in nnapi.calls("compile")) == 4
    assert resident[-1] - resident[len(feeds) - 1] < 0.1


def test_an_empty_tensor_beside_full_ones_is_refused(nnapi, tmp_path):
    graph = Case().graph(lambda case: [ops.Reduce(ops.add, (0,))(case.input(BATCH, LENGTH, 8))])
    with pytest.raises(InputError, match="empty tensor"):
        nnapi.run(link(graph, tmp_path), rows(batch=0))


def test_a_survey_lists_each_device_and_runs_nothing(nnapi, tmp_path):
    nnapi.pose(device("dsp", NPU, 4, NO_TANH), device("old gpu", GPU, 1))
    library = link(survey.every_operation(), tmp_path, options=survey.SETTINGS.options)
    feed = {spec.name: np.zeros(spec.shape, spec.dtype) for spec in library.signature.inputs}
    dsp, old, reference = survey.read_devices(nnapi.run(library, feed).details)
    assert (dsp.name, dsp.type, dsp.feature_level, dsp.lacks) == ("dsp", "npu", 4, ("TANH",))
    assert (old.version, old.feature_level, "CONV_2D" in old.takes, "MEAN" in old.lacks) == ("UNKNOWN", 1, True, True)
    assert reference == Accelerator("nnapi-reference", "cpu", "stand-in 1.0", 8, tuple(OPERATIONS), ())
    assert not nnapi.calls("compile")
