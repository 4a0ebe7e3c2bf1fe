"""Threads, forks and memory over a model's life."""

import ctypes
import gc
import os
import threading
import time

import numpy as np
import pytest
from op_cases import BATCH, LENGTH, Case

import palmtop
from palmtop.backends.compilation import compile_graph
from palmtop.backends.cpu import machine
from palmtop.backends.cpu.codegen import scheduler
from palmtop.backends.cpu.runtime import pool
from palmtop.backends.settings import Settings
from palmtop.graph import FLOAT32, constant, interpret, ops

GRAPH = Case().graph(
    lambda case: [case.linear(ops.tanh(case.linear(case.norm(case.input(BATCH, LENGTH, 64)), 480)), 96)]
)
INPUTS = {"x0": np.random.default_rng(0).standard_normal((2, 100, 64), np.float32)}
EXPECTED = interpret(GRAPH, INPUTS)["y0"]


def check(model):
    np.testing.assert_allclose(model.run(INPUTS)["y0"], EXPECTED, atol=1e-4)


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("palmtop-")]


def test_new_shapes_compile_nothing_and_memory_levels_off(monkeypatch):
    model = compile_graph(GRAPH, Settings(threads=2))
    monkeypatch.setattr(machine, "emit_object", None)
    check(model)
    arena = model._executable._arena
    for batch in range(10):
        for length in range(1, 51):
            x = INPUTS["x0"].reshape(-1, 64)[np.arange(batch * length) % 200].reshape(batch, length, 64)
            expected = EXPECTED.reshape(-1, 96)[np.arange(batch * length) % 200].reshape(batch, length, 96)
            np.testing.assert_allclose(model.run({"x0": x})["y0"], expected, atol=1e-4)
    assert model._executable._arena is arena


def test_idle_workers_sleep_and_wake():
    with compile_graph(GRAPH, Settings(threads=2)) as model:
        check(model)
        clock = time.pthread_getcpuclockid(workers()[-1].ident)
        before = time.clock_gettime(clock)
        time.sleep(1)
        assert time.clock_gettime(clock) - before < 0.05
        check(model)


def test_the_tasks_of_a_worker_that_never_comes_go_to_the_others(monkeypatch):
    monkeypatch.setattr(pool.Pool, "__init__", with_idle_workers([]))
    check(compile_graph(GRAPH, Settings(threads=4)))


def test_many_more_threads_than_cores_give_the_same_bits():
    expected = compile_graph(GRAPH, Settings(threads=1)).run(INPUTS)["y0"]
    with compile_graph(GRAPH, Settings(threads=17)) as model:
        for i in range(300):
            rows = 1 + i * 37 % 100
            np.testing.assert_array_equal(model.run({"x0": INPUTS["x0"][:, :rows]})["y0"], expected[:, :rows])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_the_model_and_both_exit():
    with compile_graph(GRAPH, Settings(threads=3)) as model:
        expected = model.run(INPUTS)["y0"]
        if (child := os.fork()) == 0:
            same = all((model.run(INPUTS)["y0"] == expected).all() for _ in range(20))
            model.close()
            os._exit(0 if same else 1)
        for _ in range(20):
            check(model)
        assert os.waitpid(child, 0)[1] == 0


def test_denormals_are_flushed_inside_and_the_callers_mode_is_kept():
    """Flushing is what keeps them at full speed."""
    tiny = np.float32(1e-40)
    graph = Case().graph(
        lambda case: [
            ops.Linear()(case.input(LENGTH, 8), constant(np.full((480, 8), tiny)), constant([0] * 480, FLOAT32))
        ]
    )
    with compile_graph(graph, Settings(threads=2)) as model:
        assert not any(model.run({"x0": np.ones((500, 8))})["y0"].any() for _ in range(20))
    assert (tiny * np.float32(2)).view(np.int32) == 2 * tiny.view(np.int32)


def test_closing_or_dropping_a_model_stops_its_threads():
    gc.collect()
    before = len(workers())
    closed, dropped = (compile_graph(GRAPH, Settings(threads=3)) for _ in range(2))
    assert len(workers()) == before + 4
    closed.close()
    del dropped
    assert len(workers()) == before
    with pytest.raises(palmtop.PalmtopError, match="closed"):
        closed.run(INPUTS)


def test_an_absurd_size_is_refused_and_the_model_still_runs():
    graph = Case().graph(
        lambda case: [ops.Reduce(ops.add, (0, 1, 2, 3))(ops.exp(ops.Broadcast((LENGTH,) * 4)(case.input(LENGTH))))]
    )
    model = compile_graph(graph, Settings(no_optimize=True))
    for length in 3000, 2**16, 2**21:  # the last two overflow 64 bits
        with pytest.raises(palmtop.InputError, match="not enough memory"):
            model.run({"x0": np.zeros(length)})
    assert model.run({"x0": np.zeros(2)})["y0"] == 16


def test_threads_that_cannot_start_are_an_error_and_the_others_stop(monkeypatch):
    before, start = len(workers()), threading.Thread.start

    def start_two(thread):
        if thread.name == "palmtop-3":
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_two)
    with pytest.raises(palmtop.SettingsError, match="will not start 5 threads"):
        compile_graph(GRAPH, Settings(threads=5))
    assert len(workers()) <= before


def test_closing_does_not_wait_for_the_workers_to_tire_of_polling(monkeypatch):
    monkeypatch.setattr(scheduler, "IDLE_POLLS", 2**62)
    with compile_graph(GRAPH, Settings(threads=2)) as model:
        check(model)
        worker = workers()[-1]
    assert not worker.is_alive()


@pytest.mark.parametrize(("cpus", "is_crowded"), [(2, True), (3, False)])
def test_threads_give_way_at_every_poll_only_if_they_outnumber_the_cores(monkeypatch, cpus, is_crowded):
    """A thread that spins on the core that its colleague needs is what makes other engines crawl."""
    yields, works = [], []
    count = ctypes.CFUNCTYPE(None)(lambda: yields.append(1))
    monkeypatch.setattr(pool, "_SCHED_YIELD", ctypes.cast(count, ctypes.c_void_p).value)
    monkeypatch.setattr(pool.hardware, "usable_cpus", lambda: cpus)
    monkeypatch.setattr(scheduler, "IDLE_POLLS", 1)
    monkeypatch.setattr(pool.Pool, "__init__", with_idle_workers(works))
    with compile_graph(GRAPH, Settings(threads=3)) as model:
        works[0](model._executable._pool.address, 1)  # one poll, with no run to join
    assert len(yields) == is_crowded


def with_idle_workers(works, start=pool.Pool.__init__):
    """A pool whose workers never enter the generated code, which is put in `works` instead."""
    return lambda self, work, *rest: works.append(work) or start(self, lambda *arguments: None, *rest)
