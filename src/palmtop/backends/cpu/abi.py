"""What generated code and its host agree on. Every block is an array of 64-bit words.

    void palmtop_measure(context, dims)   from the sizes, writes each output's dimensions and then the arena's bytes,
                                          which are -1 if a tensor would be absurdly large
    void palmtop_prepare(context)         after the sizes or the arena have changed
    void palmtop_run(context, pool)       runs the model, as thread 0
    void palmtop_work(pool, thread)       helps with runs, and returns once none has come for a while
    void palmtop_repack(context)          only where instruction sets share weights: see `variants`

The code holds no address and calls no library: all it needs comes through these blocks.
"""

from typing import NamedTuple

MEASURE, PREPARE, RUN, WORK = "palmtop_measure", "palmtop_prepare", "palmtop_run", "palmtop_work"
REPACK = "palmtop_repack"

# The context starts with these words.
FAULT = 0  # 0, or the number of the lookup that failed; then its index, and the rows of its table
THREADS = 3
WEIGHTS = 4
ARENA = 5
SCRATCH = 6  # where thread 0's starts; set by `palmtop_prepare`, like the next
SCRATCH_BYTES = 7
REPACKED = 8
SIZES = 9


class Context(NamedTuple):
    """Where the words that follow the sizes start."""

    inputs: int
    outputs: int
    private: int  # the generated code's own
    length: int


# The pool starts zeroed. Words that different threads write are a `LINE` apart.
LINE = 16
POOL_THREADS = 0
POOL_YIELD = 1  # the address of a function that gives the core to another thread
POOL_CONTEXT = 2
POOL_TABLE = 3
POOL_RUN_START = 4  # the number of the current run's first task
POOL_RUN_END = 5
POOL_CROWDED = 6  # 1 if there are more threads than cores
POOL_STAMPS = 7  # 0, or where a run writes a `timespec` as it starts and after each step
POOL_CLOCK = 8  # the address of `clock_gettime`, and then its first argument; needed only with stamps
POOL_CLOCK_ID = 9
POOL_CLOSING = 10  # 1 makes `palmtop_work` return now: on a busy machine, its last polls can take a second
POOL_FINISHED = LINE  # tasks, over all runs
POOL_QUEUES = 2 * LINE  # for each thread, the number after that of the last of its tasks to be claimed
