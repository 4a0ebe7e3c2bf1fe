"""Several image layers as one step: a task takes a band of rows through them all while it is in cache."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from palmtop.backends.cpu.kernels.base import THREADS, Frame, Kernel, Scratch, split_range
from palmtop.backends.cpu.lang import UINT8, Pointer, Value, index, larger, loop, smaller
from palmtop.backends.lowering.layout import Layout
from palmtop.graph import Dim, Shape, dims, ops

ROW_MULTIPLE = 4
"""Bands are whole squares of a Winograd convolution."""


def rows_at(level: int) -> dims.Expr:
    """A band's height after so many windows. The inner kernels are written for it as for any size."""
    return dims.symbol(f"<rows {level}>", min=0)


def padding_at(level: int) -> dims.Expr:
    """The rows of padding above the band that the next window reads."""
    return dims.symbol(f"<padding {level}>", min=0)


class InnerOperand(NamedTuple):
    """An inner kernel's operand: one of the step's own, by number, or a slot in scratch."""

    operand: int | None
    slot: int | None
    offset: Dim


@dataclass(frozen=True)
class DepthFirst(Kernel):
    """Rows that a window reads above and below its band are computed by both neighbours."""

    calls: tuple[tuple[Kernel, tuple[InnerOperand, ...]], ...]
    slots: tuple[tuple[Dim, ...], ...]  # the sizes that each must hold
    slides: tuple[ops.WindowAxis, ...]  # down the image, for each window
    source_height: Dim
    images: tuple[tuple[Layout, int], ...]  # the first operands, which are cut into bands, and the level of each
    most_rows: Dim  # of the result, in a band

    @property
    def grid(self) -> Shape:
        batch, height = self.images[0][0].shape[:2]
        bands = dims.ceil_div(dims.ceil_div(height, self.most_rows), THREADS) * THREADS
        return batch, dims.minimum(bands, dims.ceil_div(height, ROW_MULTIPLE))

    @property
    def max_sizes(self) -> Mapping[str, Dim]:
        """The sizes that the inner kernels see, at their largest."""
        sizes: dict[str, Dim] = {str(THREADS): 1}
        rows = dims.minimum(self.most_rows, self.images[0][0].shape[1])
        for level, slide in reversed(list(enumerate(self.slides))):
            sizes[str(rows_at(level + 1))] = rows
            rows = slide.input_span(rows)
        return sizes | {str(rows_at(0)): rows}

    @property
    def scratch(self) -> Scratch:
        needs = {"kernels": tuple(kernel.scratch_bytes for kernel, _ in self.calls)}
        needs |= {f"slot {number}": sizes for number, sizes in enumerate(self.slots)}
        max_sizes = self.max_sizes
        return {
            name: (UINT8, reduce(dims.maximum, (dims.substitute(size, max_sizes) for size in sizes)))
            for name, sizes in needs.items()
        }

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        batch, band = frame.unravel(task, self.grid)
        height = frame.size(self.images[0][0].shape[1])
        first, end = split_range((height + ROW_MULTIPLE - 1) // ROW_MULTIPLE, frame.size(self.grid[1]), band)
        top, bottom = first * ROW_MULTIPLE, smaller(end * ROW_MULTIPLE, height)

        sizes, tops = {**frame.sizes, str(THREADS): index(1)}, {}
        for level in reversed(range(len(self.slides))):  # from the rows wanted, back to those that they need
            slide = self.slides[level]
            sizes[str(rows_at(level + 1))], tops[level + 1] = bottom - top, top
            height = frame.size(self.slides[level - 1].output_size if level else self.source_height)
            start = top * slide.stride - frame.size(slide.pad_before)
            top, bottom = (smaller(larger(row, 0), height) for row in (start, start + slide.input_span(bottom - top)))
            sizes[str(padding_at(level))] = top - start
        sizes[str(rows_at(0))], tops[0] = bottom - top, top

        starts = list(operands)
        for number, (layout, level) in enumerate(self.images):
            starts[number] = frame.at(operands[number], layout, [batch, tops[level]]).cast(UINT8)
        inner = replace(frame, sizes=sizes, scratch=self.scratch_array(frame, "kernels"))
        for kernel, places in self.calls:
            pointers = [
                (self.scratch_array(frame, f"slot {place.slot}") if place.operand is None else starts[place.operand])
                + inner.size(place.offset)
                for place in places
            ]
            for inner_task in loop(0, inner.size(dims.product(kernel.grid))):
                kernel.emit(replace(inner, previous_task=inner_task - 1), inner_task, pointers)
