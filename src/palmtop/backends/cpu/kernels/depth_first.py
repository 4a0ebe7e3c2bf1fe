"""Depth-first execution of a chain of image layers, so that their intermediate results never leave the cache.

A task takes one horizontal *band* of the result, works back to the rows that each layer must produce for it, and runs
all the layers' kernels on just those. The halo, the rows that a window reads above and below its band, is computed by
both neighbouring tasks. The *level* of an image is the number of windows that come before it in the chain.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from palmtop.backends.cpu.kernels.base import THREADS, Frame, Kernel, Scratch, split_range
from palmtop.backends.cpu.lang import UINT8, Pointer, Value, index, larger, loop, smaller
from palmtop.backends.lowering.layout import Layout
from palmtop.graph import Dim, Shape, dims, ops

ROW_MULTIPLE = 4
"""A band's height is a multiple of this, so that it holds whole tiles of a Winograd convolution."""


def rows_at(level: int) -> dims.Expr:
    """The symbol for a band's height at this level. The inner kernels are generated for it as for any run-time size."""
    return dims.symbol(f"<rows {level}>", min=0)


def padding_at(level: int) -> dims.Expr:
    """The symbol for the rows of padding above the band at this level, which only a band at the image's top has."""
    return dims.symbol(f"<padding {level}>", min=0)


class InnerOperand(NamedTuple):
    """An inner kernel's operand. It is either one of the outer step's operands or a slot in scratch, each by number."""

    operand: int | None
    slot: int | None
    offset: Dim


@dataclass(frozen=True)
class DepthFirst(Kernel):
    """Operands: the `images`, of which the first is the result, and then the inner kernels' weights."""

    calls: tuple[tuple[Kernel, tuple[InnerOperand, ...]], ...]
    slots: tuple[tuple[Dim, ...], ...]  # for each slot in scratch, the sizes in bytes that it must hold
    windows: tuple[ops.WindowAxis, ...]  # the vertical axis of each layer's window
    source_height: Dim
    images: tuple[tuple[Layout, int], ...]  # the operands that are cut into bands, each with its level
    max_rows: Dim  # of the result, in a band

    @property
    def grid(self) -> Shape:
        """Batch and bands. The number of bands is a multiple of the threads, where the image is tall enough."""
        batch, height = self.images[0][0].shape[:2]
        bands = dims.ceil_div(dims.ceil_div(height, self.max_rows), THREADS) * THREADS
        return batch, dims.minimum(bands, dims.ceil_div(height, ROW_MULTIPLE))

    @property
    def max_sizes(self) -> Mapping[str, Dim]:
        """The largest value of each size that the inner kernels see."""
        sizes: dict[str, Dim] = {str(THREADS): 1}
        rows = dims.minimum(self.max_rows, self.images[0][0].shape[1])
        for level, window in reversed(list(enumerate(self.windows))):
            sizes[str(rows_at(level + 1))] = rows
            rows = window.input_span(rows)
        return sizes | {str(rows_at(0)): rows}

    @property
    def scratch(self) -> Scratch:
        bytes_needed = {"kernels": tuple(kernel.scratch_bytes for kernel, _ in self.calls)}
        bytes_needed |= {f"slot {number}": sizes for number, sizes in enumerate(self.slots)}
        max_sizes = self.max_sizes
        return {
            name: (UINT8, reduce(dims.maximum, (dims.substitute(size, max_sizes) for size in sizes)))
            for name, sizes in bytes_needed.items()
        }

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        batch, band = frame.unravel(task, self.grid)
        height = frame.size(self.images[0][0].shape[1])
        first, end = split_range((height + ROW_MULTIPLE - 1) // ROW_MULTIPLE, frame.size(self.grid[1]), band)
        top, bottom = first * ROW_MULTIPLE, smaller(end * ROW_MULTIPLE, height)

        # Work back from the rows that are wanted of each layer to the rows that it reads.
        sizes = {**frame.sizes, str(THREADS): index(1)}
        tops = {}
        for level in reversed(range(len(self.windows))):
            window = self.windows[level]
            sizes[str(rows_at(level + 1))] = bottom - top
            tops[level + 1] = top
            height = frame.size(self.windows[level - 1].output_size if level else self.source_height)
            start = top * window.stride - frame.size(window.pad_before)
            top, bottom = (smaller(larger(row, 0), height) for row in (start, start + window.input_span(bottom - top)))
            sizes[str(padding_at(level))] = top - start
        sizes[str(rows_at(0))] = bottom - top
        tops[0] = top

        starts = list(operands)
        for number, (layout, level) in enumerate(self.images):
            starts[number] = frame.at(operands[number], layout, [batch, tops[level]]).cast(UINT8)
        inner = replace(frame, sizes=sizes, scratch=self.scratch_array(frame, "kernels"))

        def locate(operand: InnerOperand) -> Pointer:
            if operand.operand is None:
                return self.scratch_array(frame, f"slot {operand.slot}")
            return starts[operand.operand]

        for kernel, inner_operands in self.calls:
            pointers = [locate(operand) + inner.size(operand.offset) for operand in inner_operands]
            for inner_task in loop(0, inner.size(dims.product(kernel.grid))):
                kernel.emit(replace(inner, previous_task=inner_task - 1), inner_task, pointers)
