"""A compiled model as plain data, which a runtime in Python, C or JavaScript replays without deciding anything.

For each new set of input shapes, a runtime
1. evaluates the steps in `sizes`. Every field below that is marked "size" is an index into the results. While a buffer
   is too large for the GPU, the runtime halves the symbol `batch`, rounding up, and evaluates them again. It then runs
   the batch in slices of that many rows;
2. makes each buffer at least as large as its size, and fills the weights' buffers, once, from the weights' section;
3. writes the `uniform` sizes, as int32, to a buffer of `uniform_bytes` that every shader gets before its other buffers.

For each slice of a run, it writes the inputs, zeroes the `fault` buffer, makes every dispatch that has no zero among
its `groups`, and reads back the fault buffer and the outputs. The last slice ends at the last row and may overlap the
one before, so that all slices have the same size.

The first word of the fault buffer is zero, `INDEX_FAULT` or `LOOP_FAULT`. After an index fault, the other words hold
the lookup's position in `lookups`, the bad index (low word, then high word), and the number of rows of the table.
"""

from __future__ import annotations

from typing import TypedDict

from palmtop.size_steps import SizeStep

FAULT_WORDS = 5
INDEX_FAULT = 1
LOOP_FAULT = 2
"""These sizes need a long loop, and the driver ends long loops early."""
MAX_SIZE = 2**31 - 1
"""Shaders count in int32. No uniform size and no buffer may be larger."""


class ShaderSource(TypedDict):
    name: str  # the name of its entry point
    source: str
    threads: int  # the threads in a workgroup, which all lie along its first axis
    writes: list[bool]  # whether it writes each of its buffers


class BufferSpec(TypedDict):
    bytes: int  # size: a multiple of 16, and never zero
    weights: tuple[int, int] | None  # the offset and the length of its contents in the weights' section


class Dispatch(TypedDict):
    shader: int
    buffers: list[int]
    groups: tuple[int, int]  # sizes: the number of workgroups along two axes


class Port(TypedDict):
    """An input or an output. Its buffer holds the bytes of the caller's array that belong to the current slice."""

    buffer: int
    bytes: int  # size: the bytes of one slice
    row_bytes: int  # size: the bytes of one row of the batch, or zero if all rows share the tensor


class Output(Port):
    dtype: str
    shape: list[int]  # sizes


class ShaderPlan(TypedDict):
    language: str
    sizes: list[SizeStep]
    uniform: list[int]
    uniform_bytes: int
    shaders: list[ShaderSource]
    buffers: list[BufferSpec]
    dispatches: list[Dispatch]
    batch: int | None  # the index of a symbol whose rows are computed independently, so that it can be sliced
    inputs: list[Port]
    outputs: list[Output]
    fault: int  # an index into `buffers`
    lookups: list[tuple[str, str]]  # for each Gather, the names of its indices and its table, for error messages
