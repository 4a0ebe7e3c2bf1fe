"""The commands, with a browser as the place where models run."""

import re
from contextlib import nullcontext

import numpy as np
import pytest
from stand_ins.phone import program
from tiny_encoder import tiny_encoder

import palmtop
from palmtop.backends.settings import Settings
from palmtop.compiler import Job
from palmtop.errors import DeviceError, SettingsError, UnsupportedError
from palmtop.events import Schedule
from palmtop.graph import interpret
from palmtop.profiling.executors import browser as executors
from palmtop.profiling.executors.local import LocalExecutor
from palmtop.profiling.executors.selection import open_executor
from palmtop.profiling.modes.realtime import frames_and_delays
from palmtop.profiling.request import make_request
from palmtop.profiling.timings import Timings
from palmtop.reports.terminal import summary

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def executor(chromium):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executors, "launch", lambda: nullcontext(chromium))
        with executors.open_browser("local") as opened:
            yield opened


@pytest.fixture
def here(executor, monkeypatch):
    """Commands share the one executor, and compile in this process."""
    monkeypatch.setattr(executors, "open_browser", lambda device: nullcontext(executor))
    monkeypatch.setattr("palmtop.commands.browser_support.open_browser", executors.open_browser)
    monkeypatch.setattr(executors, "call_in_fresh_process", lambda work, progress: work(progress))


def test_only_the_web_or_a_browsers_backend_starts_one(monkeypatch):
    monkeypatch.delattr(executors, "launch")
    assert [make_request(platform=x).settings.backend for x in ("web", "generic")] == ["wasm", "cpu"]
    for platform, backend in ("generic", "auto"), ("ios", "auto"), ("web", "cpu"):
        with open_executor(None, platform, backend) as executor:
            assert isinstance(executor, LocalExecutor)
    with (
        pytest.raises(SettingsError, match="cannot open a browser on 'ssh:board'"),
        open_executor("ssh:board", "web", "wasm"),
    ):
        pass


def test_a_profile_is_timed_in_the_page_and_says_so(here, model, monkeypatch):
    monkeypatch.setattr("palmtop.backends.roofline.MAX_MEMORY_WORKING_SET", 4 << 20)
    monkeypatch.setattr("palmtop.backends.probes.TRIES", 1)
    report = palmtop.profile(model, platform="web", threads=1, iterations=300, advice_seconds=0)
    assert (report.config.backend, report.measured_on.platform, report.total_operations) == ("wasm", "web", 300)
    assert re.search(r"in (Google )?Chrom\w+ \d+\.[\d.]+ on this machine", summary(report).plain.splitlines()[0])
    assert "not timed" not in summary(report).plain
    assert report.min_latency_ms > 0 and np.all(np.diff(report.starts_ms) > 0)
    assert report.peak_memory_mb > 0 and "empty tab" in report.measured_on.details["memory"]
    assert [layer.kind for layer in report.layers.layers].count("Linear") == 1


def test_paced_runs_wait_for_their_frames_and_memory_is_sampled(here, executor, model):
    prepared = executor.compile(Job(model, Settings("wasm")), print)
    schedule = Schedule(iterations=4, period=0.02, batch_seconds=0.0)
    timings = Timings(1).gather(executor.measure(prepared, [{"x": np.ones((1, 128), np.float32)}], schedule))
    frames, _ = frames_and_delays(timings.starts, timings.seconds, 1 / schedule.period)
    assert len(frames) == len(timings.resident_mb) == 4 and np.all(np.diff([0, *frames]) >= 1)


def test_runs_too_short_for_the_clock_share_their_time(browser):
    executors.serve_scripts(browser, [])
    batch = browser.evaluate("""async () => {
        const { timeRuns } = await import("./runtime/timing.js");
        const [real, job] = [performance.now, { warmup: 0, iterations: 30 }];
        let time = 0, runs = 0;
        performance.now = () => Math.floor((time += runs ? 0 : 0.5));  // a clock of milliseconds
        try {
            const model = { run: () => (runs++, (time += 0.125)) };
            return (await Array.fromAsync(timeRuns(model, [{}], job))).at(-1);
        } finally {
            performance.now = real;
        }
    }""")
    assert batch["notes"]["clock"].startswith("30 runs") and batch["seconds"] == pytest.approx(
        [0.125e-3] * 30, rel=0.06
    )


def test_tune_on_the_web_tries_the_browsers_real_backends(here, model):
    found = palmtop.tune(model, platform="web", precision="fp32", threads=1)
    assert [x.backend for x in found.candidates] == ["wasm"]  # The adapter is software, and there is no WebNN.
    assert (found.settings.backend, found.settings.platform, found.measured_on.platform) == ("wasm", "web", "web")


def test_bench_checks_and_times_a_kernel_in_the_page(here, executor, monkeypatch):
    def no_limits(settings):
        raise UnsupportedError("They take seconds.")

    monkeypatch.setattr(executor, "limits", no_limits)
    record = palmtop.bench("add:1000", platform="web", threads=1, iterations=2)
    assert record.measured_on.platform == "web" and "add" in summary(record).plain


def test_a_backend_that_the_browser_lacks_is_an_error(here, model):
    with pytest.raises(UnsupportedError, match=r"Chrom.* cannot run the webnn backend"):
        palmtop.profile(model, backend="webnn")


def test_inspect_and_devices_ask_the_browser(here, model, monkeypatch):
    found = palmtop.inspect(model, backend="webgpu", batch_size=4)
    assert {x.backend: x.supported for x in found.support} == {"wasm": "fully", "webgpu": "fully", "webnn": "not"}
    assert found.plan.weight_bytes >= 4 * 128 * 128 and found.plan.arena_bytes >= 2 * 4 * 4 * 128
    assert found.browser["SIMD"] == "128-bit, and relaxed" and found.browser["WebGL"].startswith("WebGL 2.0")
    monkeypatch.setattr("palmtop.commands.survey.call_in_fresh_process", lambda work: [])
    machine = palmtop.devices()
    assert machine.browser == found.browser and "largest tensor" in summary(machine).plain
    assert [x.software for x in machine.backends if not x.obstacle] == [False, True]


@pytest.fixture
def phone(plug_in, chromium):
    """Its Chrome is this machine's, sent to the phone's own port, so every byte goes through adb."""
    phone, tabs = plug_in(), []
    phone.answer("pm list packages -e", "package:com.android.settings\npackage:com.android.chrome\n")
    phone.write("/bin/am", f'#!{program("mksh")}\necho "Starting: Intent {{ $* }}"\n')
    phone.path("/bin/am").chmod(0o755)

    def close_tabs():
        while tabs:
            chromium.ask("Target.closeTarget", **tabs.pop())

    def start(printed):
        if intent := re.search(rb"android.intent.action.VIEW -d (\S+:(\d+)/\S+) -p com.android.chrome", printed):
            assert f"tcp:{intent[2].decode()}" in phone.reversed
            close_tabs()
            tabs.append(chromium.ask("Target.createTarget", url=intent[1].decode()))

    phone.on_output = start
    yield phone
    close_tabs()


@pytest.mark.shared
def test_a_phones_browser_is_reached_through_adb(phone, model, monkeypatch):
    monkeypatch.setattr(executors, "call_in_fresh_process", lambda work, progress: work(progress))
    options = {"iterations": 5, "mode": "memory", "advice_seconds": 0}
    report = palmtop.profile(model, platform="web", device=phone.device, threads=1, **options)
    assert re.search(r"in .*Chrom.* on Google Pixel 8", summary(report).plain.splitlines()[0])
    assert (report.peak_memory_mb, report.cpu_usage_percent, report.total_operations) == (None, None, 5)
    assert "cannot see" in report.not_measured["peak_memory_mb"] and not phone.reversed


@pytest.mark.shared
def test_a_phone_that_is_unplugged_or_has_no_browser_is_an_error(phone):
    feed = {"ids": np.array([[3, 1, 4]]), "mask": np.ones((1, 3), np.int64)}
    with open_executor(phone.device, "web", "webgpu") as executor:
        prepared = executor.compile(Job(tiny_encoder, Settings("webgpu")), print)
        (outputs,) = executor.outputs(prepared, [feed])
        np.testing.assert_allclose(outputs["hidden"], interpret(tiny_encoder(), feed)["hidden"], atol=1e-4)
        phone.answer("pm list packages -e", "package:com.android.settings\n")
        with pytest.raises(UnsupportedError, match="has no Chrome"), open_executor(phone.device, "web", "wasm"):
            pass
        with pytest.raises(DeviceError, match="cut off"):
            Timings(1).gather(
                executor.measure(prepared, [feed], Schedule(min_seconds=300)), lambda batch: phone.unplug()
            )
