"""A tensor's shape and strides. Most data movement is only a change of these, and costs nothing at run time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from palmtop.graph import Dim, DType, Shape
from palmtop.graph.dims import product

ALIGNMENT = 64
"""The bytes in a cache line, and in the widest vector."""


@dataclass(frozen=True)
class Layout:
    """Strides count elements. A broadcast axis has a stride of zero."""

    dtype: DType
    shape: Shape
    strides: tuple[Dim, ...]

    @staticmethod
    def dense(dtype: DType, shape: Shape, row_stride: Dim | None = None) -> Layout:
        """Return a row-major layout. A `row_stride` longer than the last axis leaves a gap after each row."""
        stored = shape if row_stride is None else (*shape[:-1], row_stride)
        return Layout(dtype, shape, tuple(product(stored[axis + 1 :]) for axis in range(len(shape))))

    @staticmethod
    def spaced(dtype: DType, shape: Shape, spare_bytes: int = 0) -> Layout:
        """Return a layout with rows an odd number of cache lines apart, so that they do not share a few cache sets."""
        assert isinstance(shape[-1], int)
        lines = -(-(shape[-1] * dtype.itemsize + spare_bytes) // ALIGNMENT) | 1
        return Layout.dense(dtype, shape, lines * ALIGNMENT // dtype.itemsize)

    @property
    def rows(self) -> Dim:
        return product(self.shape[:-1])

    @property
    def has_dense_rows(self) -> bool:
        return self.strides[-1] == 1 or self.shape[-1] == 1

    def select(self, axes: Sequence[int]) -> Layout:
        """Return the layout of only these axes, in this order."""
        return Layout(self.dtype, tuple(self.shape[i] for i in axes), tuple(self.strides[i] for i in axes))

    def broadcast(self, shape: Shape) -> Layout:
        own = (0 if dim == 1 else stride for dim, stride in zip(self.shape, self.strides, strict=True))
        return Layout(self.dtype, shape, (0,) * (len(shape) - len(self.shape)) + tuple(own))

    def reshape(self, shape: Shape) -> Layout | None:
        """Return the same elements in the same order and a new shape, or None if strides cannot describe that."""
        # Each collapsed axis is a run of evenly spaced elements. From the last, the new axes must cover each exactly.
        (runs,) = collapse([self])
        strides: list[Dim] = []
        run = len(runs.shape) - 1
        covered: Dim = 1
        for dim in reversed(shape):
            if covered == runs.shape[run] and run:
                run, covered = run - 1, 1
            strides.append(runs.strides[run] * covered)
            covered = covered * dim
        fits = run == 0 and covered == runs.shape[0]
        return replace(self, shape=shape, strides=tuple(reversed(strides))) if fits else None


def collapse(layouts: Sequence[Layout]) -> tuple[Layout, ...]:
    """Merge the axes of layouts of one shape, as far as all of them allow. At least one axis remains."""
    shape: list[Dim] = []
    strides: list[list[Dim]] = []  # [axis][layout]
    for axis, dim in enumerate(layouts[0].shape):
        steps = [layout.strides[axis] for layout in layouts]
        if dim == 1:
            continue
        if strides and strides[-1] == [step * dim for step in steps]:
            shape[-1], strides[-1] = shape[-1] * dim, steps
        else:
            shape.append(dim)
            strides.append(steps)
    return tuple(
        Layout(layout.dtype, tuple(shape) or (1,), tuple(steps[i] for steps in strides) or (1,))
        for i, layout in enumerate(layouts)
    )
