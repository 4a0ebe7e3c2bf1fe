"""Ctrl-C is never lost in a finaliser, and running out of memory in a run is an `InputError`."""

import signal
import sys
import time
from contextlib import nullcontext

import numpy as np
import pytest
from op_cases import BATCH, Case

import palmtop
from palmtop.backends.compilation import compile_graph
from palmtop.backends.cpu.runtime.outputs import Recycler
from palmtop.backends.settings import Settings
from palmtop.cli.running import _one_interruption
from palmtop.graph import ops
from palmtop.machines.interrupts import Finalizer, repeating_lost_interrupts


class Owner:
    pass


def wait_for_interrupt():
    for _ in range(1000):
        time.sleep(0.01)


def test_dropping_a_result_runs_no_python_code():
    recycler, calls = Recycler((1024,), np.dtype("f4")), []
    result = recycler()
    address = result.ctypes.data
    sys.setprofile(lambda frame, event, argument: event == "call" and calls.append(frame.f_code))
    del result
    sys.setprofile(None)
    assert not calls
    assert recycler().ctypes.data == address


def test_an_interrupted_cleanup_is_finished_and_the_interrupt_raised_afterwards():
    steps = []

    def cleanup():
        steps.append("started")
        if len(steps) == 1:
            signal.raise_signal(signal.SIGINT)
        steps.append("finished")

    with pytest.raises(KeyboardInterrupt):
        Finalizer(Owner(), cleanup)
        wait_for_interrupt()
    assert steps[-1] == "finished"


@pytest.mark.parametrize("handler", [nullcontext, _one_interruption])
def test_an_interrupt_in_another_librarys_finaliser_is_repeated(handler):
    class Foreign:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt), handler(), repeating_lost_interrupts():
        Foreign()
        wait_for_interrupt()


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("method", ["run", "trace"])
def test_an_input_that_is_too_large_to_copy_is_refused(method, dtype):
    model = compile_graph(Case().graph(lambda case: [ops.relu(case.input(BATCH, 8))]), Settings())
    with pytest.raises(palmtop.InputError, match="not enough memory"):
        getattr(model, method)({"x0": np.broadcast_to(dtype(1), (2**55, 8))})
