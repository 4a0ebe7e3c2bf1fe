"""Generated code that shares a step's tasks between threads.

Each thread is dealt a range of tasks, the same share of every step, so its data tends to stay in its own cache.
It works from the front of its range, then takes from the back of the others'. A step ends when its tasks are done,
not when every thread has arrived, so a slow, sleeping or descheduled worker holds nobody up.
"""

from collections.abc import Callable

from llvmlite import ir

from palmtop.backends.cpu import abi
from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.kernels.base import share
from palmtop.backends.cpu.lang import (
    Function,
    Index,
    Pointer,
    Value,
    Var,
    call_through,
    function,
    leave,
    loop,
    select,
    when,
    while_,
)

# The words of a thread's queue. The range holds its next task in the low half and its end in the high half.
_RANGE, _KERNEL, _CONTEXT, _OPERANDS = range(4)
_HALF = 32

POLLS_PER_YIELD = 256
IDLE_POLLS = 1 << 16
"""About a millisecond on a core whose pause takes 65 cycles: long enough to bridge calls made in a loop."""


def write_scheduler(module: ir.Module, isa: Isa) -> Function:
    """Writes the workers' entry point. Returns `dispatch(pool, context, operands, kernel, tasks)`."""
    drain = function(module, "drain", _drain, pointers=1, integers=1)

    def wait(pool: Pointer, polls: Var) -> None:
        isa.architecture.pause()
        polls.value += 1
        with when((polls.value % POLLS_PER_YIELD).equals(0)):  # there may be more threads than cores
            call_through(pool[abi.POOL_YIELD])

    def work(pool: Pointer, thread: Value) -> None:
        with isa.architecture.without_denormals():
            polls = Var(0)
            with while_(lambda: (polls.value < IDLE_POLLS) | ((pool + abi.POOL_RUNNING).acquire() > 0)):
                wait(pool, polls)
                with when(_has_tasks((_queue(pool, thread) + _RANGE).acquire())):
                    drain(pool, thread)
                    polls.value *= 0

    def dispatch(pool: Pointer, context: Pointer, operands: Pointer, kernel: Value, tasks: Value) -> None:
        threads = pool[abi.POOL_THREADS]
        with when((threads <= 1) | (tasks <= 1)):
            for task in loop(0, tasks):
                call_through(kernel, context, operands, task, 0)
            leave()
        (pool + abi.POOL_PENDING).release(tasks)
        for thread in loop(0, threads):
            queue, (first, end) = _queue(pool, thread), share(tasks, threads, thread)
            queue[_KERNEL], queue[_CONTEXT], queue[_OPERANDS] = kernel, context.address, operands.address
            (queue + _RANGE).release(first | end << _HALF)
        drain(pool, 0)
        polls = Var(0)
        with while_(lambda: (pool + abi.POOL_PENDING).acquire() > 0):
            wait(pool, polls)

    function(module, abi.WORK, work, pointers=1, integers=1, exported=True)
    return function(module, "dispatch", dispatch, pointers=3, integers=2)


def _drain(pool: Pointer, thread: Value) -> None:
    """A claimed task keeps its step from ending, so the rest of the queue is safe to read after the claim."""
    threads, finished = pool[abi.POOL_THREADS], Var(0)
    for distance in loop(0, threads):
        queue, own = _queue(pool, (thread + distance) % threads), distance.equals(0)
        seen = Var((queue + _RANGE).acquire())
        with while_(lambda seen=seen: _has_tasks(seen.value)):  # type: ignore[misc]
            with when((queue + _RANGE).swap_if(seen.value, seen.value + select(own, 1, -(1 << _HALF)))):
                first, end = _ends(seen.value)
                context, operands = Pointer.at(queue[_CONTEXT]), Pointer.at(queue[_OPERANDS])
                call_through(queue[_KERNEL], context, operands, select(own, first, end - 1), thread)
                finished.value += 1
            seen.value = (queue + _RANGE).acquire()
    with when(finished.value > 0):
        (pool + abi.POOL_PENDING).atomic_add(-finished.value)


def _queue(pool: Pointer, thread: Index) -> Pointer:
    return pool + abi.POOL_QUEUES + thread * abi.LINE


def _ends(tasks: Value) -> tuple[Value, Value]:
    return tasks & (1 << _HALF) - 1, tasks >> _HALF


def _has_tasks(tasks: Value) -> Value:
    first, end = _ends(tasks)
    return first < end
