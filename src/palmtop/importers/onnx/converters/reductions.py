"""Ops that combine elements along axes."""

from collections.abc import Callable, Mapping

import numpy as np

from palmtop.graph import BOOL, Node, constant, ops
from palmtop.graph.ops.movement import positions, with_axis
from palmtop.importers.onnx.converters.shapes import merge_axes_from, without_axes
from palmtop.importers.onnx.registry import Context, Integers, as_axis, as_size, converts

Axes = tuple[int, ...]


def _sum(x: Node, axes: Axes) -> Node:
    return ops.Reduce(ops.add, axes)(x)


def _extreme(combine: ops.Elementwise, x: Node, axes: Axes) -> Node:
    if x.dtype == BOOL:
        return ops.Cast(BOOL)(_extreme(combine, ops.Cast(np.dtype(np.uint8))(x), axes))
    return ops.Reduce(combine, axes)(x)


def _log_sum_exp(x: Node, axes: Axes) -> Node:
    peak = ops.Reduce(ops.maximum, axes)(x)
    shift = ops.where(ops.less(ops.absolute(peak), np.inf), peak, constant(0, x.dtype))
    return ops.add(ops.log(_sum(ops.exp(ops.sub(x, shift)), axes)), shift)


REDUCTIONS: Mapping[str, Callable[[Node, Axes], Node]] = {
    "ReduceL1": lambda x, axes: _sum(ops.absolute(x), axes),
    "ReduceL2": lambda x, axes: ops.sqrt(_sum(ops.mul(x, x), axes)),
    "ReduceLogSum": lambda x, axes: ops.log(_sum(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, axes: _extreme(ops.maximum, x, axes),
    "ReduceMean": ops.mean,
    "ReduceMin": lambda x, axes: _extreme(ops.minimum, x, axes),
    "ReduceProd": lambda x, axes: ops.Reduce(ops.mul, axes)(x),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes: _sum(ops.mul(x, x), axes),
}


@converts(*REDUCTIONS)
def reduce(
    context: Context, x: Node, axes: Integers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Node:
    chosen = sorted(context.axes(axes or (), x.rank)) or ([] if noop_with_empty_axes else range(x.rank))
    result = REDUCTIONS[context.op_type](x, tuple(chosen))
    return result if keepdims else without_axes(result, chosen)


@converts("ArgMax", "ArgMin")
def arg_extreme(context: Context, x: Node, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Node:
    axis = as_axis(axis, x.rank)
    combine = ops.maximum if context.op_type == "ArgMax" else ops.minimum
    found = _position_of(combine, x, axis, last=bool(select_last_index))
    return found if keepdims else without_axes(found, [axis])


def _position_of(combine: ops.Elementwise, x: Node, axis: int, *, last: bool = False) -> Node:
    """The position of the maximum or minimum along an axis. A NaN counts as the extreme, so there always is one."""
    as_size(x.shape[axis] - 1)  # The axis must not be empty.
    is_extreme = ops.bit_or(ops.equal(x, ops.Reduce(combine, (axis,))(x)), ops.bit_not(ops.equal(x, x)))
    candidates = ops.where(is_extreme, positions(x.shape, axis), ops.Size(-1 if last else x.shape[axis])())
    return ops.Reduce(ops.maximum if last else ops.minimum, (axis,))(candidates)


def _hardmax(x: Node, axis: int) -> Node:
    return ops.Cast(x.dtype)(ops.equal(positions(x.shape, axis), _position_of(ops.maximum, x, axis)))


@converts("CumSum")
def cumulative_sum(context: Context, x: Node, axis: Node, *, exclusive: int = 0, reverse: int = 0) -> Node:
    (along,) = context.axes(axis, x.rank)
    length = x.shape[along]
    flip = ops.Slice(along, length - 1, length, -1)
    x = flip(x) if reverse else x
    if exclusive:
        zeros = ops.Broadcast(with_axis(x.shape, along, 1))(constant(0, x.dtype))
        x = ops.Slice(along, 0, length)(ops.Concat(along)(zeros, x))
    totals = ops.CumSum(along)(x)
    return flip(totals) if reverse else totals


SOFTMAXES: Mapping[str, Callable[[Node, int], Node]] = {
    "Hardmax": _hardmax,
    "LogSoftmax": lambda x, axis: ops.LogSoftmax(axis)(x),
    "Softmax": lambda x, axis: ops.Softmax(axis)(x),
}


@converts(*SOFTMAXES)
def softmax(context: Context, x: Node, *, axis: int | None = None) -> Node:
    """Before opset 13, `axis` and all the axes after it are treated as one."""
    merges_axes = context.opset < 13
    axis = as_axis((1 if merges_axes else -1) if axis is None else axis, x.rank)
    rows = merge_axes_from(x, axis) if merges_axes else x
    result = SOFTMAXES[context.op_type](rows, axis)
    return ops.Reshape(x.shape)(result) if merges_axes else result
