"""Generated code that shares a run's tasks between threads.

Every thread walks the table of steps by itself, and tasks are numbered through all steps and runs. A thread is dealt
the same share of every step, so its data tends to stay in its own cache. A step ends when the count of finished
tasks reaches its last, not when every thread has arrived: that costs one exchange of a cache line, and the tasks of
a slow, sleeping or descheduled worker are simply taken by the others.
"""

from llvmlite import ir

from palmtop.backends.cpu import abi
from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.lang import (
    Function,
    Index,
    Pointer,
    Value,
    Var,
    call_indirect,
    function,
    larger,
    loop,
    release_fence,
    return_,
    select,
    when,
    while_,
)

STEP_WORDS = 4
KERNEL, OPERANDS, FIRST_TASK, END_TASK = range(STEP_WORDS)
"""The words of a row in the table of steps. The task numbers count from the start of the run."""

OWN_CLAIM_DIVISOR = 4
"""A thread claims this fraction of its remaining tasks at once, since each claim waits for its stores to complete."""

# A poll takes 15 to 40 ns.
POLLS_PER_STEAL = 64
"""Reading another thread's queue takes that cache line from it, so a thread first waits for the step to end unaided."""
POLLS_BEFORE_LAST_TASK = 1024
"""A thread's last task is stolen late: if that thread is running, it finishes sooner than one with a cold cache."""
POLLS_PER_YIELD = 256
IDLE_POLLS = 1 << 16
"""How long a worker waits for the next run before it returns: long enough to bridge calls that are made in a loop."""


def write_scheduler(module: ir.Module, isa: Isa, steps: int) -> Function:
    """Writes the workers' entry point. Returns `lead(pool, context, table)`, which makes one run as thread 0."""

    def wait(pool: Pointer, polls: Var) -> None:
        isa.architecture.pause()
        polls.value += select(pool[abi.POOL_CROWDED] > 0, POLLS_PER_YIELD, 1)  # the awaited thread may need this core
        with when((polls.value % POLLS_PER_YIELD).equals(0)):
            call_indirect(pool[abi.POOL_YIELD])

    def share_step(pool: Pointer, step: Pointer, first: Value, end: Value, thread: Value) -> None:
        """Waits for the step before, runs this thread's tasks, and steals others' until the step is finished."""
        threads = pool[abi.POOL_THREADS]
        finished = pool + abi.POOL_FINISHED
        polls = Var(0)
        with while_(lambda: finished.acquire() < first):
            wait(pool, polls)
        take_tasks(pool, step, first, end, thread, thread, 0)
        polls = Var(0)
        with while_(lambda: finished.acquire() < end):
            wait(pool, polls)
            with when((polls.value % POLLS_PER_STEAL).equals(0)):
                spared = select(polls.value < POLLS_BEFORE_LAST_TASK, 1, 0)
                for distance in loop(1, threads):
                    take_tasks(pool, step, first, end, thread, (thread + distance) % threads, spared)

    def stamp(pool: Pointer, steps_done: Index) -> None:
        """Records the time, if the host has asked for the time of each step."""
        with when(~pool[abi.POOL_STAMPS].equals(0)):
            call_indirect(pool[abi.POOL_CLOCK], pool[abi.POOL_CLOCK_ID], pool[abi.POOL_STAMPS] + 16 * steps_done)

    def lead(pool: Pointer, context: Pointer, table: Pointer) -> None:
        """Makes one run as thread 0.

        A step of one task is not shared, and workers hear of it only before the next shared one.
        """
        finished = pool + abi.POOL_FINISHED
        is_single_threaded = pool[abi.POOL_THREADS] <= 1
        base = finished.acquire()
        run_end = base + (table[(steps - 1) * STEP_WORDS + END_TASK] if steps else 0)
        pool[abi.POOL_CONTEXT], pool[abi.POOL_TABLE], pool[abi.POOL_RUN_START] = context.address, table.address, base
        (pool + abi.POOL_RUN_END).release(run_end)
        stamp(pool, 0)
        for number in loop(0, steps):
            step = table + number * STEP_WORDS
            first, end = base + step[FIRST_TASK], base + step[END_TASK]
            runs_alone = is_single_threaded | (end - first <= 1)
            with when(runs_alone):
                for task in loop(0, end - first):
                    call_indirect(step[KERNEL], context, Pointer.at(step[OPERANDS]), task, task - 1, 0)
            with when(~runs_alone):
                with when(finished.acquire() < first):
                    finished.release(first)
                shared(pool, step, first, end, 0)
            stamp(pool, number + 1)
        finished.release(run_end)
        release_fence()  # the table may be rewritten next: see `follow`

    def follow(pool: Pointer, run_end: Value, thread: Value) -> None:
        """Takes part in one run as a worker.

        The table is rewritten between runs, so a row that was read from it is valid only if this run is still going
        afterwards.
        """
        base = (pool + abi.POOL_RUN_START).acquire()
        table = Pointer.at(pool[abi.POOL_TABLE], pool.dtype)
        for number in loop(0, steps):
            step = table + number * STEP_WORDS
            first, end = (base + (step + word).acquire() for word in (FIRST_TASK, END_TASK))
            with when((pool + abi.POOL_FINISHED).acquire() >= run_end):
                return_()
            with when(end - first > 1):
                shared(pool, step, first, end, thread)

    def work(pool: Pointer, thread: Value) -> None:
        """A worker's entry point. It follows each new run, and returns when it is long idle or the pool closes."""
        with isa.architecture.without_denormals():
            polls, joined = Var(0), Var(0)
            with while_(lambda: (polls.value < IDLE_POLLS) & (pool + abi.POOL_CLOSING).acquire().equals(0)):
                wait(pool, polls)
                run_end = (pool + abi.POOL_RUN_END).acquire()
                with when(run_end > joined.value):
                    function(module, "follow", follow, pointers=1, integers=2)(pool, run_end, thread)
                    joined.value = run_end
                    polls.value *= 0

    take_tasks = function(module, "take_tasks", _take_tasks, pointers=2, integers=5)
    shared = function(module, "share_step", share_step, pointers=2, integers=3)
    function(module, abi.WORK, work, pointers=1, integers=1, exported=True)
    return function(module, "lead", lead, pointers=3)


def _take_tasks(
    pool: Pointer, step: Pointer, first: Value, end: Value, thread: Value, owner: Value, spared: Value
) -> None:
    """Claims and runs tasks from `owner`'s share of the step, until only `spared` of them are left.

    The run cannot end while a claimed task is unfinished, so the table stays valid until then.
    """
    threads = pool[abi.POOL_THREADS]
    claimed = pool + abi.POOL_QUEUES + owner * abi.LINE

    def boundary(part: Index) -> Value:
        return first + ((end - first) * part + threads - 1) // threads

    start, stop = boundary(owner), boundary(owner + 1) - spared
    seen = Var(claimed.acquire())
    done = Var(0)
    previous = Var(-1)
    with while_(lambda: larger(seen.value, start) < stop):
        claim_start = larger(seen.value, start)
        claim_end = claim_start + larger(
            (stop - claim_start) // select(owner.equals(thread), OWN_CLAIM_DIVISOR, 2 * threads), 1
        )
        with when(claimed.compare_and_swap(seen.value, claim_end)):
            for task in loop(claim_start - first, claim_end - first):
                kernel, context, operands = step[KERNEL], pool[abi.POOL_CONTEXT], step[OPERANDS]
                call_indirect(kernel, Pointer.at(context), Pointer.at(operands), task, previous.value, thread)
                previous.value = task
            done.value += claim_end - claim_start
        seen.value = claimed.acquire()
    with when(done.value > 0):
        (pool + abi.POOL_FINISHED).atomic_add(done.value)
