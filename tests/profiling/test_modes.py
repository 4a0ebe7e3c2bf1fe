"""Known quantities come out right in each mode."""

import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from child_tasks import HungryModel
from profiling_fakes import REAL_INPUTS, SIGNATURE, ScriptedExecutor

from palmtop.backends.backend import Span
from palmtop.backends.layer_table import LayerCost, LayerTable, LiveTensor
from palmtop.backends.roofline import Bandwidth, HardwareLimits
from palmtop.events import Batch, Schedule
from palmtop.machines.memory import MB
from palmtop.machines.probe import probe_here
from palmtop.machines.process import stream_from_fresh_process
from palmtop.machines.sensors import Reading, Sensors
from palmtop.profiling.executors.executor import CompiledModel
from palmtop.profiling.executors.measure import time_runs
from palmtop.profiling.modes.energy import SensorLog, account_for_energy
from palmtop.profiling.modes.memory import account_for_memory
from palmtop.profiling.timings import Timings

LAYER_TABLE = LayerTable(
    layers=[
        LayerCost("dense", "Linear", "int8", "int8", operations=2 * 10**9, bytes=MB, weight_bytes=MB // 2),
        LayerCost("add", "Add", "fp32", "fp32", operations=10**6, bytes=10**7),
    ],
    steps=[0, 0, 1],
    tensors=[
        LiveTensor("a", (MB,), MB, 0, 1),
        LiveTensor("b", (2, MB), 2 * MB, 1, 2),
        LiveTensor("c", (MB,), MB // 2, 2, 2),
    ],
    slots=[[MB, MB // 2], [2 * MB]],
    weight_bytes=50 * MB,
)
LIMITS = HardwareLimits({"fp32": 1e11, "int8": 4e11}, (Bandwidth("memory", None, 0, 1e10, 1e10),))


def kinds(report):
    return [warning.kind for warning in report.warnings]


def test_a_steady_run_warns_of_nothing():
    noise = np.random.default_rng(0)
    report = ScriptedExecutor(lambda run: 0.02 * noise.lognormal(0, 0.03)).profile()
    assert not report.warnings and not report.drift.flagged


def test_a_clock_that_slows_to_half_is_flagged_with_both_figures_and_its_cause():
    readings = iter([Reading(celsius=40, clock_mhz=2800), Reading(celsius=85, clock_mhz=1400)])
    executor = ScriptedExecutor(lambda run: 0.02 * (1 + run.number / 100))
    executor.sensors.read = lambda: next(readings)
    report = executor.profile(warmup=0)
    assert report.drift.flagged and (report.drift.early_ms, report.drift.sustained_ms) == pytest.approx((22.1, 38.1))
    assert kinds(report) == ["drift"] and "40 to 85 °C" in report.warnings[0].message


def test_a_slow_start_asks_for_more_warm_up():
    report = ScriptedExecutor(lambda run: 0.04 if run.number < 31 else 0.02).profile()
    assert kinds(report) == ["warmup"] and not report.drift.flagged


@pytest.mark.parametrize(
    ("threads", "others", "cause"), [(16, None, "more --threads than cores"), (2, 1.0, "other programs used")]
)
def test_noise_names_its_cause(threads, others, cause):
    executor = ScriptedExecutor(lambda run: 0.05 if run.number % 4 == 0 else 0.02, facts={"others_cpu_seconds": others})
    (warning,) = executor.profile(threads=threads).warnings
    assert warning.kind == "noise" and cause in warning.message


def test_a_steady_load_is_named_only_if_it_leaves_too_few_cores():
    executor = ScriptedExecutor(lambda run: 0.02, facts={"others_cpu_seconds": 2.0})  # one of eight, for 2 s
    assert not executor.profile(threads=7).warnings
    assert "Other programs used 100% of a core" in executor.profile(threads=8).warnings[0].message


def test_inputs_of_different_cost_are_not_noise():
    inputs = [{"x": np.full((1, 4), value, np.float32)} for value in (1, 5, 9)]
    assert not ScriptedExecutor(lambda run: float(run.feed["x"][0, 0]) / 100).profile(inputs=inputs).warnings


def test_drift_shows_with_as_many_inputs_as_the_gate_needs():
    assert ScriptedExecutor(lambda run: 0.01 * (1 + run.number / 100)).profile(inputs=REAL_INPUTS).drift.flagged


def test_layers_are_timed_apart_from_the_headline_and_set_against_the_roofline():
    spans = [Span("dense", "Linear", 0, 0.002), Span("dense", "Linear", 0.002, 0.008), Span("add", "Add", 0.01, 0.004)]
    report = ScriptedExecutor(
        lambda run: 0.012, spans=spans, facts={"layer_table": LAYER_TABLE, "limits": LIMITS}
    ).profile()
    layers, (dense, add) = report.layers, report.layers.layers
    assert (report.max_latency_ms, layers.without_timers_ms, layers.sum_ms) == pytest.approx((12, 12, 14))
    assert (dense.ms, dense.share, dense.roofline_share, add.roofline_share) == pytest.approx((10, 10 / 14, 0.5, 0.25))
    assert (dense.bound, add.bound, layers.roofline.share) == ("arithmetic", "memory", pytest.approx(6 / 14))


def test_a_tight_loop_flatters_and_realtime_does_not():
    executor, frames = ScriptedExecutor(lambda run: 0.08 if run.idle else 0.025), []
    assert executor.profile().median_latency_ms == pytest.approx(25)
    report = executor.profile(mode="realtime", iterations=30, on_frame=lambda *frame: frames.append(frame))
    assert report.min_latency_ms == pytest.approx(80) and frames == [(pytest.approx(80), True)] * 30
    assert (report.realtime.missed_deadlines, report.realtime.dropped_frames) == (30, 60)
    assert report.realtime.achieved_fps == pytest.approx(10)


def test_one_late_frame_is_one_missed_deadline():
    executor = ScriptedExecutor(lambda run: 0.03 if run.number == 20 else 0.01)
    pace = executor.profile(mode="realtime", fps=50, iterations=100).realtime
    assert (pace.deadline_ms, pace.missed_deadlines, pace.dropped_frames) == (20, 1, 1)
    assert pace.jitter_ms == pytest.approx(np.std([10] * 99 + [30]))


def test_memory_is_split_into_its_parts():
    facts = {"layer_table": LAYER_TABLE, "resident_weights_mb": 30.0}
    memory = ScriptedExecutor(lambda run: 0.01, facts=facts).profile(mode="memory", max_memory=110).memory
    assert (memory.weights_mb, memory.resident_weights_mb, memory.arena_mb, memory.runtime_mb) == (50, 30, 3, 67)
    assert [(tensor.name, tensor.mb) for tensor in memory.largest_tensors] == [("b", 2), ("a", 1)]
    assert (memory.growth_mb, len(memory.resident_mb), memory.budget_mb, memory.within_budget) == (0, 100, 110, False)


@pytest.mark.parametrize("leak_mb", [0, 0.5])
def test_a_real_process_shows_what_it_allocates_and_leaks(leak_mb):
    run = partial(time_runs, partial(HungryModel, leak_mb), [{}], Schedule(iterations=16, batch_seconds=0), 0)
    timings = Timings(1).gather(stream_from_fresh_process(run))
    prepared = CompiledModel(None, SIGNATURE, {}, None, None, None, None)
    memory, warnings = account_for_memory(timings, prepared, None, 256, {})
    assert memory.loading_peak_mb - memory.running_peak_mb == pytest.approx(80 - 16 * leak_mb, abs=3)
    assert memory.growth_mb == pytest.approx(8 * leak_mb, abs=0.5) and len(warnings) == bool(leak_mb)


def test_energy_above_idle_through_a_counter_that_wraps(tmp_path, monkeypatch):
    zone = tmp_path / "sys/class/powercap/intel-rapl:0"
    zone.mkdir(parents=True)
    for name, value in {"name": "package-0", "max_energy_range_uj": 50_000_000, "energy_uj": 0}.items():
        (zone / name).write_text(f"{value}\n")
    state = SimpleNamespace(now=0.0, joules=0.0)
    monkeypatch.setattr(time, "monotonic", lambda: state.now)
    log = SensorLog(Sensors(partial(probe_here, root=str(tmp_path)), "linux", [0]))

    def draw(watts, seconds, entries):
        for _ in range(seconds):
            state.now, state.joules = state.now + 1, state.joules + watts
            (zone / "energy_uj").write_text(f"{int(state.joules * 1e6) % 50_000_000}\n")
            log.read(entries)

    draw(4, 3, log.idle)
    draw(40, 2, log.busy)  # loading
    draw(14, 10, log.busy)
    timings = Timings(1).gather(
        event for event in [Batch([run / 20 for run in range(200)], [0.05] * 200, 18.0, None, None)]
    )
    energy = account_for_energy(timings, log, {})
    assert (energy.watts, energy.idle_watts, energy.joules_per_inference) == pytest.approx((14, 4, 0.5), rel=1e-3)
    assert energy.cpu_ms_per_inference == pytest.approx(90) and "RAPL" in energy.source


def test_without_a_sensor_energy_says_so_and_gives_cpu_time():
    report = ScriptedExecutor(lambda run: 0.25).profile(mode="energy", iterations=4)
    assert (report.total_operations, report.energy.joules_per_inference) == (40, None)
    assert report.energy.cpu_ms_per_inference == pytest.approx(500)
    assert report.not_measured["energy.joules_per_inference"] == "no sensor"


def test_limits_that_the_model_outruns_are_not_reported():
    spans, facts = [Span("dense", "Linear", 0, 0.002)], {"layer_table": LAYER_TABLE, "limits": LIMITS}
    report = ScriptedExecutor(lambda run: 0.002, spans=spans, facts=facts).profile()
    assert report.layers.roofline is None and report.layers.layers[0].roofline_share is None
    assert "other work" in report.not_measured["layers.roofline"]
