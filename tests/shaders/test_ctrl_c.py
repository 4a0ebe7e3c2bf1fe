"""Ctrl-C stops a run on the GPU wherever it lands, and the model still works."""

import signal

import numpy as np
import pytest
from op_cases import Case

from palmtop.backends.compilation import compile_graph
from palmtop.backends.settings import Settings
from palmtop.graph import ops


@pytest.fixture
def interrupt_after():
    """Does what SIGINT does, after so much of the process's CPU time."""
    usual = signal.signal(signal.SIGPROF, signal.default_int_handler)
    yield lambda seconds: signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.signal(signal.SIGPROF, usual)


def test_an_interrupted_run_stops_and_the_next_is_right(backend, interrupt_after):
    inputs = {"x0": np.ones((64, 64), np.float32)}
    with compile_graph(Case().graph(lambda case: [ops.mul(case.input(64, 64), 2)]), Settings(backend)) as model:
        model.run(inputs)
        for _ in range(30):
            with pytest.raises(KeyboardInterrupt):
                interrupt_after(0.001)
                for _ in range(100_000):
                    model.run(inputs)
        assert (model.run(inputs)["y0"] == 2).all()
