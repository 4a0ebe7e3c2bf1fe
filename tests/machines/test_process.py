import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import child_tasks
import psutil
import pytest

from palmtop import InputError, PalmtopError
from palmtop.events import Schedule
from palmtop.machines.memory import MB
from palmtop.machines.process import OutOfTimeError, call_in_fresh_process, stream_from_fresh_process, time_box
from palmtop.profiling.executors.measure import time_runs


def test_results_and_progress_come_back_and_printing_does_no_harm(capfd):
    messages = []
    assert call_in_fresh_process(child_tasks.chatter, messages.append) != os.getpid()
    assert messages == ["halfway"]
    assert tuple(capfd.readouterr()) == ("", "noise from a library\n")


def test_errors_keep_their_type():
    with pytest.raises(InputError, match="no such input"):
        call_in_fresh_process(child_tasks.refuse, print)


def test_a_child_that_dies_is_an_error():
    with pytest.raises(PalmtopError, match="exit status 7"):
        call_in_fresh_process(child_tasks.die, print)


def test_an_interrupt_ends_the_child():
    def interrupt(pid):
        raise KeyboardInterrupt(pid)

    with pytest.raises(KeyboardInterrupt) as caught:
        call_in_fresh_process(child_tasks.hang, interrupt)
    assert not psutil.pid_exists(int(caught.value.args[0]))


def test_a_script_needs_no_main_guard_and_its_child_dies_with_it(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"import os, sys; sys.path.append({str(Path(child_tasks.__file__).parent)!r})\n"
        "import child_tasks\n"
        "from palmtop.machines.process import call_in_fresh_process\n"
        "print('started', flush=True)\n"
        "call_in_fresh_process(child_tasks.hang, lambda pid: os._exit(3))\n"
    )
    # The child shares the script's stderr, so this returns only once both have gone.
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout, result.stderr) == (3, "started\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset a peak")
def test_peaks_are_apart_and_owe_nothing_to_the_caller():
    ballast = b"b" * (300 * MB)
    timed = partial(time_runs, child_tasks.HungryModel, [{}], Schedule(iterations=2, batch_seconds=600), 0)
    loaded, batch, _ = stream_from_fresh_process(timed)
    assert loaded.loading_peak_mb - batch.peak_mb == pytest.approx(80, abs=3)
    assert 140 < loaded.loading_peak_mb < 200 < len(ballast) / MB


def test_a_time_box_ends_the_child():
    with pytest.raises(OutOfTimeError), time_box(0.1):
        call_in_fresh_process(child_tasks.hang)
