"""Whole commands through a real sshd, and through the real adb to a stand-in phone that runs Arm code under qemu."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing

import numpy as np
import onnx
import psutil
import pytest
from profiling_fakes import linear_model
from stand_ins.fixtures import wait_until

import palmtop
from palmtop.backends import probes, roofline
from palmtop.backends.settings import Settings
from palmtop.compiler import Job
from palmtop.errors import DeviceError, UnsupportedError
from palmtop.events import Schedule
from palmtop.machines.process import OutOfTimeError, time_box
from palmtop.profiling.executors import remote
from palmtop.profiling.executors.selection import open_executor

pytestmark = [pytest.mark.shared, pytest.mark.slow]

BRIEF = {"iterations": 5, "warmup": 1, "advice_seconds": 0, "threads": 1}
FEED = {"x": np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32)}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("remote") / "it's a model.onnx"
    onnx.save(linear_model(), path)
    return str(path)


@pytest.fixture(autouse=True)
def _short_probes(monkeypatch):
    monkeypatch.setattr(
        roofline, "cpu_levels", lambda caches, threads: (roofline.MemoryLevel("memory", None, 1 << 20),)
    )
    monkeypatch.setattr(probes, "PRECISIONS", ("fp32", "int8"))
    monkeypatch.setattr(probes, "FIRST_AMOUNT", 1e5)
    monkeypatch.setattr(remote, "RAMP_SECONDS", 0)


@pytest.fixture
def phone(plug_in, android_system):
    phone = plug_in("pixel-8", cpu="cortex-a76", system=android_system)
    phone.folder = phone.path("/data/local/tmp/palmtop")
    return phone


@pytest.fixture(params=["phone", "board"])
def device(request):
    return request.getfixturevalue(request.param)


def runners(device):
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if f"{device.folder}/files/" in " ".join(process.info["cmdline"] or ())]


def wait_until_clean(device):
    wait_until(lambda: not runners(device) and not list((device.folder / "runs").iterdir()))


def test_a_full_profile_over_ssh(board, model):
    report = palmtop.profile(model, device=board.device, precision="int8", **BRIEF)
    assert (report.measured_on.device, report.measured_on.python_version) == ("ssh:board", None)
    assert report.total_operations == 5 and 0 < report.min_latency_ms <= report.max_latency_ms
    assert 0.999 < report.agreement.mean < 1 and report.peak_memory_mb < 20
    assert report.layers and not [gap for gap in report.not_measured if gap.startswith("layers")]
    wait_until_clean(board)


def test_a_full_profile_on_the_one_attached_phone(phone, model):
    report = palmtop.profile(model, platform="android", precision="int8", **BRIEF)
    machine = report.measured_on
    assert (machine.device, machine.name, machine.processor) == (phone.device, "Google Pixel 8", "Google Tensor G3")
    assert (machine.system, machine.platform, machine.details["vulkan"]) == ("Android 14", "android", "1.3")
    assert report.backend_details["instruction_set"] == "neon-dotprod"
    assert 0.999 < report.agreement.mean < 1
    assert report.layers and not [gap for gap in report.not_measured if gap.startswith("layers")]
    wait_until_clean(phone)


def test_android_without_a_phone_is_this_machine(plug_in):
    with open_executor(None, "android") as executor:
        assert executor.machine.device == "local"


def test_a_second_run_compiles_and_copies_nothing(phone, model, monkeypatch):
    def stored():
        return {path: path.stat().st_ino for path in (phone.folder / "files").iterdir()}

    expected = FEED["x"] @ onnx.numpy_helper.to_array(linear_model().graph.initializer[0])
    with open_executor(phone.device) as executor:
        assert executor.default_threads == 5
        assert [executor.description.cpus_for(threads) for threads in (1, 2, 6)] == [
            (8,),
            (8, 4, 5, 6, 7),
            (*range(9),),
        ]
        executor.compile(Job(model, Settings()), print)
    before = stored()
    monkeypatch.setenv("PALMTOP_ISA", "neon")
    with open_executor(phone.device) as executor:
        prepared = executor.compile(Job(model, Settings(threads=2)), print)
        np.testing.assert_allclose(executor.outputs(prepared, [FEED])[0]["y"], expected, atol=1e-4)
    assert (prepared.compile_seconds, prepared.details["instruction_set"], stored()) == (None, "neon", before)


def test_energy_needs_wireless_adb(phone, model):
    options = {"device": phone.device, "mode": "energy", "duration": 0.6, **BRIEF}
    assert "wireless adb" in palmtop.profile(model, **options).model_dump_json()
    state = phone.path("/answers/dumpsys battery").read_text()
    phone.answer("dumpsys battery", state.replace("powered: true", "powered: false").replace("status: 2", "status: 3"))
    phone.answer("cmd battery get -f current_now", "-500000\n")
    energy = palmtop.profile(model, **options).energy
    assert (energy.source, energy.watts) == ("battery drain", pytest.approx(0.5 * 3.987, rel=0.3))


def test_a_drop_in_the_middle_of_a_run_keeps_the_other_devices(plug_in, phone, board, model):
    phone.on_output = lambda text: b"palmtop batch" in text and phone.unplug()
    locked, old = plug_in(authorised=False), plug_in("moto-g5")
    devices = [phone.device, board.device, locked.device, old.device]
    fleet = palmtop.profile(model, device=devices, mode="realtime", duration=1, **BRIEF)
    assert [report.measured_on.device for report in fleet.reports] == [board.device]
    assert f"The connection to {phone.device} was lost" in fleet.failures[phone.device]
    assert "accept the prompt" in fleet.failures[locked.device]
    assert "runs a 32-bit Android (armeabi-v7a)" in fleet.failures[old.device]
    wait_until_clean(phone)


def test_runs_that_are_cut_short_leave_no_process(device, model):
    endless = Schedule(min_seconds=1000, period=0.05, batch_seconds=0)
    with open_executor(device.device) as executor:
        prepared = executor.compile(Job(model, Settings()), print)
        with closing(executor.measure(prepared, [FEED], endless)) as events:
            next(events)
            assert runners(device)
        wait_until(lambda: not runners(device))
        with time_box(0.5), pytest.raises(OutOfTimeError):
            list(executor.measure(prepared, [FEED], endless))
        wait_until(lambda: not runners(device))
        with pytest.raises(DeviceError, match="most likely for lack of memory"):
            for _ in executor.measure(prepared, [FEED], endless):
                for process in runners(device):
                    process.kill()
        assert executor.outputs(prepared, [FEED])[0]["y"].shape == (3, 64)


def test_a_dropped_ssh_connection(board, model):
    with open_executor(board.device) as executor:
        prepared = executor.compile(Job(model, Settings()), print)
        events = executor.measure(prepared, [FEED], Schedule(min_seconds=1000, period=0.05))
        next(events)
        sessions = {process for process in runners(board)[0].parents() if process.name().startswith("sshd")}
        max(sessions, key=lambda process: len(process.parents())).kill()
        with pytest.raises(DeviceError, match="The connection to ssh:board was lost"):
            list(events)
    wait_until_clean(board)


def test_ctrl_c_keeps_the_samples_and_leaves_the_phone_clean(phone, model, tmp_path):
    batches = []
    phone.on_output = lambda text: b"palmtop batch" in text and batches.append(text)
    flags = f"--device {phone.device} --mode realtime --duration 1000 --threads 1 -o {tmp_path}/report.json"
    with subprocess.Popen(
        [sys.executable, "-m", "palmtop", "profile", "-m", model, *flags.split()], process_group=0
    ) as cli:
        try:
            wait_until(lambda: len(batches) > 2 or cli.poll() is not None)
        finally:
            os.killpg(cli.pid, signal.SIGINT)
    assert json.loads((tmp_path / "report.json").read_text())["total_operations"] > 0
    wait_until_clean(phone)


def test_tune_compare_and_bench_on_a_phone(phone, model):
    tuned = palmtop.tune(model, device=phone.device, backend="cpu", precision="fp32")
    assert tuned.measured_on.device == phone.device and tuned.settings
    compared = palmtop.compare(
        {"batch_size": 1}, {"batch_size": 256}, model=model, device=phone.device, threads=1, duration=2
    )
    assert compared.verdict == "slower"
    (case,) = palmtop.bench("add:1000", device=phone.device, threads=1, iterations=2).cases
    assert case.outcome == "right" and case.figures.share_of_limit > 0


def test_what_a_device_cannot_run(plug_in, phone, model):
    with pytest.raises(UnsupportedError, match="onnxruntime backend cannot be linked for a device"):
        palmtop.profile(model, device=phone.device, backend="onnxruntime")
    other = plug_in("rk3588")
    other.answer("uname -sm", "Linux riscv64\n")
    with pytest.raises(UnsupportedError, match="no kernels for riscv64"):
        palmtop.profile(model, device=other.device)
    assert not list(other.path("/data/local/tmp").iterdir())
