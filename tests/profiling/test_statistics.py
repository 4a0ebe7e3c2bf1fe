import pytest
from profiling_fakes import ScriptedModel, scripted_report

from palmtop.profiling.report import Report


def null_paths(value, path=""):
    if isinstance(value, dict):
        return {found for name, item in value.items() for found in null_paths(item, f"{path}.{name}".lstrip("."))}
    return {path} if value is None else set()


def test_statistics_cover_the_timed_runs_only():
    report = scripted_report([30, 10, 50, 20, 90])
    assert report.latencies_ms == pytest.approx([30, 10, 50, 20, 90])
    assert (report.min_latency_ms, report.median_latency_ms, report.max_latency_ms) == pytest.approx((10, 30, 90))
    assert (report.avg_latency_ms, report.stdev_latency_ms, report.p95_latency_ms) == pytest.approx((40, 1000**0.5, 82))
    assert (report.throughput_ops_per_sec, report.total_operations) == pytest.approx((25, 5))
    assert report.cpu_usage_percent == pytest.approx(200)


def test_loading_and_the_first_run_are_timed_apart():
    startup = scripted_report([10]).startup
    assert (startup.load_ms, startup.first_run_ms) == pytest.approx((200, 500))
    assert startup.process_start_to_first_result_ms == pytest.approx(800)


def test_feeds_take_turns_and_slow_runs_report_progress():
    model, messages = ScriptedModel([1.5] * 6), []
    model.time(["a", "b"], warmup=1, progress=messages.append)
    assert model.feeds[2:] == ["a", "b", "a", "b"]
    assert messages == ["Timed 2 of 4 runs", "Timed 4 of 4 runs"]


@pytest.mark.parametrize(("platform", "fits"), [("generic", False), ("android", True), ("web", True), ("ios", True)])
def test_the_higher_peak_meets_the_platforms_budget(platform, fits):
    report = scripted_report([10], platform=platform, loading_peak_mb=300.0)
    assert (report.peak_memory_mb, report.memory.running_peak_mb, report.memory.within_budget) == (300, 100, fits)
    assert report.recommendations == ([] if fits else ["Peak memory must fall by 44 MB to fit the generic budget."])


@pytest.mark.parametrize(
    "unknown", [[], ["running_peak_mb"], ["loading_peak_mb", "running_peak_mb", "last_peak_mb"]], ids=len
)
def test_every_null_has_a_reason_and_the_json_reads_back(unknown):
    report = scripted_report([10], **dict.fromkeys(unknown))
    assert null_paths(report.model_dump()) == set(report.not_measured)
    assert Report.model_validate_json(report.model_dump_json()) == report
