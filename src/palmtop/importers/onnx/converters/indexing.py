"""Ops that select elements."""

import itertools
from collections.abc import Sequence

from palmtop.errors import UnsupportedError
from palmtop.graph import INT64, Dim, Node, constant, dims, ops
from palmtop.graph.node import require, require_equal
from palmtop.graph.ops.movement import positions, with_axis
from palmtop.importers.onnx.converters.pointwise import modulo
from palmtop.importers.onnx.registry import Context, Integers, as_axis, as_size, converts

OPEN_END = 2**31 - 1  # exporters write the largest int32 or int64 for "to the end"


@converts("Slice")
def slice_(
    context: Context, x: Node, starts: Node, ends: Node, axes: Node | None = None, steps: Node | None = None
) -> Node:
    firsts, lasts = context.dims(starts), context.dims(ends)
    strides = context.numbers(steps or [1] * len(firsts))
    for bounds in zip(context.axes(axes or range(len(firsts)), x.rank), firsts, lasts, strides, strict=True):
        x = _clamped_slice(x, *bounds)
    return x


def _clamped_slice(x: Node, axis: int, start: Dim, end: Dim, step: int) -> Node:
    """ONNX's slice of one axis. The clamps are symbolic, so it stays inside the axis at every size."""
    require(step, "a step is zero")
    size = x.shape[axis]
    if step > 0:
        start, end = _clamped_index(start, size, 0, size), _clamped_index(end, size, 0, size)
    else:
        start, end = _clamped_index(start, size, 0, size - 1), _clamped_index(end, size, -1, size - 1)
    extent = end - start if step > 0 else start - end
    # A step as long as the axis takes at most one element. It is dropped, since it could overflow a stride.
    if abs(step) >= OPEN_END or (abs(step) > 1 and dims.at_most(size, abs(step))):
        return ops.Slice(axis, start, dims.minimum(dims.maximum(extent, 0), 1))(x)
    length = dims.ceil_div(extent, abs(step))
    return ops.Slice(axis, start, dims.maximum(length, 0), step)(x)


def _clamped_index(index: Dim, size: Dim, lowest: int, highest: Dim) -> Dim:
    """`index`, counted from the end if it is negative, and clamped. For an empty axis `highest` wins."""
    if not isinstance(size, int) and isinstance(index, int) and abs(index) >= OPEN_END:
        index = size if index > 0 else -size - 1
    if dims.at_most(0, index):
        return dims.minimum(index, highest)
    if dims.at_most(index, -1):
        return dims.minimum(dims.maximum(index + size, lowest), highest)
    is_negative = dims.minimum(dims.maximum(-index, 0), 1)
    return dims.minimum(dims.maximum(index + is_negative * size, lowest), highest)


@converts("Split")
def split(
    context: Context, x: Node, split: Integers | None = None, *, axis: int = 0, num_outputs: int | None = None
) -> Sequence[Node]:
    axis = as_axis(axis, x.rank)
    count = context.output_count
    if num_outputs is not None:
        length = dims.ceil_div(x.shape[axis], count)
        return [_clamped_slice(x, axis, part * length, (part + 1) * length, 1) for part in range(count)]
    lengths = (x.shape[axis] // count,) * count if split is None else context.shape(split)
    require(len(lengths) == count, f"it has {count} outputs for {len(lengths)} parts")
    require_equal(sum(lengths), x.shape[axis])
    starts = itertools.accumulate((0, *lengths))
    return [ops.Slice(axis, start, length)(x) for start, length in zip(starts, lengths, strict=False)]


@converts("Gather")
def gather(context: Context, table: Node, indices: Node, *, axis: int = 0) -> Node:
    return ops.Gather(as_axis(axis, table.rank), wraps=True)(table, _as_indices(indices))


@converts("GatherElements")
def gather_elements(context: Context, table: Node, indices: Node, *, axis: int = 0) -> Node:
    require(table.rank == indices.rank, "the table and the indices differ in rank")
    coordinates = [positions(indices.shape, other) for other in range(table.rank)]
    coordinates[as_axis(axis, table.rank)] = _as_indices(indices)
    return _gather_at(table, coordinates)


@converts("GatherND")
def gather_nd(context: Context, table: Node, indices: Node, *, batch_dims: int = 0) -> Node:
    shape, depth = indices.shape[:-1], indices.shape[-1]
    if not isinstance(depth, int):
        raise UnsupportedError("the rank of its result depends on the sizes of the inputs")
    require(0 < depth <= table.rank - batch_dims, f"cannot index {list(table.shape)} with {list(indices.shape)}")
    columns = [ops.Reshape(shape)(ops.Slice(len(shape), column, 1)(_as_indices(indices))) for column in range(depth)]
    return _gather_at(table, [*(positions(shape, axis) for axis in range(batch_dims)), *columns])


def _gather_at(table: Node, coordinates: Sequence[Node]) -> Node:
    """`table[coordinates]`, as one lookup in the table with its leading axes merged."""
    row = constant(0, INT64)
    for size, coordinate in zip(table.shape, coordinates, strict=False):
        # A coordinate beyond its own axis could still fall inside the merged one. This lookup checks and wraps it.
        checked = ops.Gather(wraps=True)(ops.Iota(size)(), coordinate)
        row = ops.add(ops.mul(row, ops.Size(size)()), checked)
    depth = len(coordinates)
    return ops.Gather()(ops.Reshape((dims.product(table.shape[:depth]), *table.shape[depth:]))(table), row)


def _as_indices(indices: Node) -> Node:
    require(indices.dtype.kind in "iu", f"indices must be integers, not {indices.dtype}")
    return indices if indices.dtype == INT64 else ops.Cast(INT64)(indices)


@converts("Trilu")
def trilu(context: Context, x: Node, k: Node | None = None, *, upper: int = 1) -> Node:
    diagonal = ops.sub(positions(x.shape, x.rank - 1), positions(x.shape, x.rank - 2))
    limit = ops.Reshape(())(k or constant(0, INT64))
    kept = ops.less_equal(limit, diagonal) if upper else ops.less_equal(diagonal, limit)
    return ops.where(kept, x, constant(0, x.dtype))


@converts("OneHot")
def one_hot(context: Context, indices: Node, depth: Node, values: Node, *, axis: int = -1) -> Node:
    axis = as_axis(axis, indices.rank + 1)
    (count,) = context.shape(ops.Cast(INT64)(depth))
    spaced = ops.Reshape((*indices.shape[:axis], 1, *indices.shape[axis:]))(ops.Cast(INT64)(indices))
    wrapped = ops.where(ops.less(spaced, 0), ops.add(spaced, ops.Size(count)()), spaced)
    off, on = (ops.Gather()(values, constant(index, INT64)) for index in (0, 1))
    return ops.where(ops.equal(wrapped, positions(with_axis(spaced.shape, axis, count), axis)), on, off)


@converts("Pad")
def pad(
    context: Context,
    x: Node,
    pads: Node,
    value: Node | None = None,
    axes: Node | None = None,
    *,
    mode: str = "constant",
) -> Node:
    """A negative pad crops, and cropping is done before padding."""
    chosen = context.axes(axes or range(x.rank), x.rank)
    widths = context.dims(pads)
    for axis, *ends in zip(chosen, widths[: len(chosen)], widths[len(chosen) :], strict=True):
        front, back = (dims.maximum(-end, 0) for end in ends)  # how much is cropped
        before, after = (dims.maximum(end, 0) for end in ends)
        if dims.at_most(x.shape[axis] + 1, front + back):
            raise UnsupportedError("it crops more than the tensor holds")
        x = ops.Slice(axis, front, as_size(x.shape[axis] - front - back))(x)
        if mode == "constant":
            x = ops.pad(x, axis, before, after, ops.Reshape(())(value or constant(0, x.dtype)))
        elif (before, after) != (0, 0):
            padded_positions = ops.sub(ops.Iota(before + x.shape[axis] + after)(), ops.Size(before)())
            x = ops.Gather(axis)(x, _source_positions(padded_positions, as_size(x.shape[axis] - 1), mode))
    return x


def _source_positions(padded_positions: Node, last: Dim, mode: str) -> Node:
    """Map positions outside `0..last` to the positions inside it that they copy, in one of Pad's modes."""
    if mode == "edge":
        return ops.clamp(padded_positions, 0, ops.Size(last)())
    if mode == "wrap":
        return modulo(padded_positions, ops.Size(last + 1)())
    require(mode == "reflect", f"there is no mode {mode!r}")
    period = ops.Size(dims.maximum(2 * last, 1))()
    phase = modulo(padded_positions, period)
    return ops.minimum(phase, ops.sub(period, phase))
