"""What generated code and its host agree on. Every block is an array of 64-bit words.

    void palmtop_measure(context, dims)   from the sizes, writes each output's dimensions and then the arena's bytes
    void palmtop_run(context, pool)       runs the model, as thread 0
    void palmtop_work(pool, thread)       helps with runs, and returns once none has come for a while

The code holds no address and calls no library: all it needs comes through these blocks.
"""

from typing import NamedTuple

MEASURE, RUN, WORK = "palmtop_measure", "palmtop_run", "palmtop_work"

# The context starts with these words.
FAULT = 0  # 0, or the number of the lookup that failed; then its index, and the rows of its table
THREADS = 3
WEIGHTS = 4
ARENA = 5
SCRATCH = 6  # where thread 0's starts; set by `palmtop_run`, like the next
SCRATCH_BYTES = 7
SIZES = 8


class Context(NamedTuple):
    """Where the words that follow the sizes start."""

    inputs: int
    outputs: int
    slots: int  # the address of each slot of the arena, set by `palmtop_run`
    length: int

    @staticmethod
    def of(sizes: int, inputs: int, outputs: int, slots: int) -> "Context":
        return Context(SIZES + sizes, *(SIZES + sizes + inputs + extra for extra in (0, outputs, outputs + slots)))


# The pool starts zeroed. Words that different threads write are a `LINE` apart.
LINE = 16
POOL_THREADS = 0
POOL_YIELD = 1  # the address of a function that gives the core to another thread
POOL_RUNNING = 2
POOL_PENDING = LINE
POOL_QUEUES = 2 * LINE  # one line for each thread
