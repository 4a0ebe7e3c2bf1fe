"""The memory that a plan's steps read and write: buffers, and the views through which kernels see them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

from palmtop.backends.lowering.layout import Layout, collapse
from palmtop.graph import Dim, Shape


class Storage(Enum):
    """Who owns a buffer's memory, and so how long its contents live."""

    WEIGHTS = "weights"  # part of the compiled model, and never written
    INPUT = "input"  # given by whoever runs the plan, and only read
    OUTPUT = "output"  # given by whoever runs the plan, to be filled
    ARENA = "arena"  # an intermediate result, whose memory is reused once its last reader has run


@dataclass(frozen=True, eq=False)
class Buffer:
    """A block of `size` bytes. Buffers are compared by identity.

    `position` finds it within its storage: a byte offset into the weights, or the index of an input or an output.
    An arena buffer has none until `arena.plan_arena` gives it a slot.
    """

    storage: Storage
    size: Dim = 0
    position: int = 0


@dataclass(frozen=True)
class View:
    """A tensor whose first element is `offset` bytes into a buffer. The methods give other views, and move no data."""

    buffer: Buffer
    layout: Layout
    offset: Dim = 0

    def with_layout(self, layout: Layout) -> View:
        return replace(self, layout=layout)

    def transposed(self, order: Sequence[int]) -> View:
        return self.with_layout(self.layout.select(order))

    def broadcast(self, shape: Shape) -> View:
        return self.with_layout(self.layout.broadcast(shape))

    def sliced(self, axis: int, start: Dim, length: Dim, step: int = 1) -> View:
        shape, strides = list(self.layout.shape), list(self.layout.strides)
        offset = self.offset + start * strides[axis] * self.layout.dtype.itemsize
        shape[axis] = length
        strides[axis] *= step
        return View(self.buffer, Layout(self.layout.dtype, tuple(shape), tuple(strides)), offset)


def collapse_views(*views: View) -> list[View]:
    """Merge the axes of views of one shape, as far as all their layouts allow."""
    layouts = collapse([view.layout for view in views])
    return [view.with_layout(layout) for view, layout in zip(views, layouts, strict=True)]
