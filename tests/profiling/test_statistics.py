import numpy as np
import pytest
from profiling_fakes import ScriptedExecutor, scripted_report

from palmtop.errors import Interrupted
from palmtop.profiling.tuning.intervals import student_t
from palmtop.records.profile import Report

SETTINGS_NOT_GIVEN = {"config.accelerator", "config.preset", "measured_on.name", "measured_on.platform"}


def null_paths(value, path=""):
    if isinstance(value, dict):
        return {found for name, item in value.items() for found in null_paths(item, f"{path}.{name}".lstrip("."))}
    return {path} if value is None else set()


def test_statistics_cover_the_timed_runs_only():
    report = scripted_report([30, 10, 50, 20, 90])
    assert report.latencies_ms == pytest.approx([30, 10, 50, 20, 90])
    assert report.starts_ms == pytest.approx([0, 30, 40, 90, 110])
    assert (report.min_latency_ms, report.median_latency_ms, report.max_latency_ms) == pytest.approx((10, 30, 90))
    assert (report.p90_latency_ms, report.p95_latency_ms, report.p99_latency_ms) == pytest.approx((74, 82, 88.4))
    assert (report.avg_latency_ms, report.stdev_latency_ms) == pytest.approx((40, 1000**0.5))
    assert (report.throughput_ops_per_sec, report.total_operations) == pytest.approx((25, 5))
    assert report.cpu_usage_percent == pytest.approx(200)


def test_loading_and_the_first_run_are_timed_apart():
    startup = scripted_report([10]).startup
    assert (startup.load_ms, startup.first_run_ms) == pytest.approx((200, 500))
    assert startup.process_start_to_first_result_ms == pytest.approx(800)


def test_feeds_take_turns_and_slow_runs_report_progress():
    executor, messages = ScriptedExecutor(lambda run: 1.5), []
    inputs = [{"x": np.full((1, 4), value, np.float32)} for value in (1, 2)]
    executor.profile(inputs=inputs, iterations=4, warmup=1, progress=messages.append)
    assert [run.feed["x"][0, 0] for run in executor.runs[2:]] == [1, 2, 1, 2]
    assert messages[-2:] == ["Timed 2 runs of 4", "Timed 4 runs of 4"]


def test_a_duration_adds_runs():
    assert ScriptedExecutor(lambda run: 0.125).profile(iterations=2, duration=1).total_operations == 8


@pytest.mark.parametrize(("platform", "fits"), [("generic", False), ("android", True), ("web", True), ("ios", True)])
def test_the_higher_peak_meets_the_platforms_budget(platform, fits):
    report = scripted_report([10], platform=platform, loading_peak_mb=300.0)
    assert (report.peak_memory_mb, report.memory.running_peak_mb, report.memory.within_budget) == (300, 100, fits)
    assert report.recommendations == ([] if fits else ["Peak memory must fall by 44 MB to fit the budget of 256 MB."])


@pytest.mark.parametrize("mode", ["performance", "memory", "realtime", "energy"])
@pytest.mark.parametrize(
    "facts", [{}, {"peak_was_reset": False}, dict.fromkeys(["loading_peak_mb", "peak_mb", "resident_mb"])], ids=len
)
def test_every_null_has_a_reason_and_the_json_reads_back(mode, facts):
    report = ScriptedExecutor(lambda run: 1.0, facts=facts).profile(mode=mode, iterations=1)
    assert null_paths(report.model_dump()) - SETTINGS_NOT_GIVEN == set(report.not_measured)
    assert Report.model_validate_json(report.model_dump_json()) == report


def test_ctrl_c_keeps_the_runs_that_were_timed():
    def seconds(run):
        if run.number == 8:
            raise KeyboardInterrupt
        return 0.5

    with pytest.raises(Interrupted) as interruption:
        ScriptedExecutor(seconds).profile(warmup=2, precision="int8")
    report = interruption.value.record
    assert (report.interrupted, report.total_operations, report.avg_latency_ms) == (True, 5, 500)
    assert report.not_measured["agreement"] == "the run was interrupted"
    with pytest.raises(KeyboardInterrupt) as interruption:
        ScriptedExecutor(seconds).profile(warmup=20)
    assert not isinstance(interruption.value, Interrupted)


@pytest.mark.parametrize(("freedom", "published"), [(1, 63.657), (2, 9.925), (7, 3.499), (30, 2.750), (100, 2.626)])
def test_critical_values_are_those_of_the_tables(freedom, published):
    assert student_t(freedom) == pytest.approx(published, rel=1e-3)
