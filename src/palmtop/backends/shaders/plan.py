"""A compiled model as plain data, which a host in any language replays with no decision of its own.

For each new set of input sizes, a host
1. works out `sizes` in order. Everything below that is called a size is a place in that list. While they are too large
   for it, it halves the symbol `batch`, rounding up, and does so again. That many rows are a slice;
2. makes each buffer at least as large as its size says, and fills those of weights, once, from the weights' section;
3. writes the `uniform` sizes, as int32, to a table of `uniform_bytes` that every shader gets before its buffers.

For each slice of a run it writes the inputs, zeroes the `fault` buffer, makes every dispatch with no zero among its
`groups`, and reads the fault and the outputs. The last slice ends at the last row, so all are of one size.
The first word of the fault is zero, `INDEX_FAULT` or `LOOP_FAULT`. For an index that left its table, the others are its
place in `lookups`, the index (low word, high word), and the rows of the table.
"""

from __future__ import annotations

from typing import TypedDict

from palmtop.size_steps import SizeStep

FAULT_WORDS = 5
INDEX_FAULT = 1
LOOP_FAULT = 2
"""The driver ends long loops early, and these sizes need one."""
MAX_SIZE = 2**31 - 1
"""Shaders count in int32. No uniform size and no buffer may be larger."""


class ShaderSource(TypedDict):
    name: str  # of its entry point
    source: str
    threads: int  # of a workgroup, all along its first axis
    writes: list[bool]  # for each of its buffers


class BufferSpec(TypedDict):
    bytes: int  # a size: a multiple of 16, and never zero
    weights: tuple[int, int] | None  # the offset and the length of its contents


class Dispatch(TypedDict):
    shader: int
    buffers: list[int]
    groups: tuple[int, int]  # sizes: workgroups along two axes


class Port(TypedDict):
    """An input or an output. Its buffer holds a stretch of the caller's dense bytes, which starts at a row."""

    buffer: int
    bytes: int  # a size: of that stretch
    row_bytes: int  # a size: zero if all rows share the tensor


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
    batch: int | None  # the symbol whose rows never meet
    inputs: list[Port]
    outputs: list[Output]
    fault: int
    lookups: list[tuple[str, str]]  # the names of the indices and of the table
