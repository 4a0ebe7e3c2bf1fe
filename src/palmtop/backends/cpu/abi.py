"""The interface between generated code and the runtime that calls it, whether in Python, C or JavaScript.

Generated code holds no address and calls no library. It gets everything through two arrays of 64-bit words: the
context, which describes a call, and the pool, through which threads share the work. It exports these functions:

    void palmtop_measure(context, dims)   From the symbols' values, writes each output's dimensions and then the arena's
                                          size in bytes, which is -1 if a tensor would be absurdly large.
    void palmtop_prepare(context)         Must be called after the symbols' values or the arena have changed.
    void palmtop_run(context, pool)       Runs the model, as thread 0.
    void palmtop_work(pool, thread)       Helps with runs, and returns once no run has come for a while.
    void palmtop_repack(context)          Rearranges weights that several instruction sets share: see `variants`.
"""

from typing import NamedTuple

MEASURE = "palmtop_measure"
PREPARE = "palmtop_prepare"
RUN = "palmtop_run"
WORK = "palmtop_work"
REPACK = "palmtop_repack"

# The context starts with these words.
FAULT = 0  # three words: the number of the lookup that failed (0 if none), the bad index, and the table's rows
THREADS = 3
WEIGHTS = 4
ARENA = 5
SCRATCH = 6  # the address of thread 0's scratch memory; `palmtop_prepare` sets this word and the next
SCRATCH_BYTES = 7
REPACKED = 8  # the address of the memory that `palmtop_repack` fills
SIZES = 9  # the symbols' values start here


class Context(NamedTuple):
    """The offsets of the context's remaining sections, which depend on the model, and its total length in words."""

    inputs: int  # one address for each input
    outputs: int  # one address for each output
    private: int  # words that only the generated code uses
    length: int


# The pool starts zeroed. Words that different threads write are a `LINE` apart, to avoid false sharing.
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
POOL_FINISHED = LINE  # the number of finished tasks, counted over all runs
POOL_QUEUES = 2 * LINE  # a line for each thread: one more than the number of the last task claimed from its queue
