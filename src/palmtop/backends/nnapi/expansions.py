"""Expands the ops that NNAPI lacks into ops that it has.

These are not rewrite rules, and are applied as each node is lowered. They depend on the feature level, and since every
tensor is held as float32, they may give floats in place of integers or booleans.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from palmtop.backends.nnapi.builder import NnapiBuilder
from palmtop.backends.nnapi.emit import FUSE_CODES
from palmtop.graph import BOOL, FLOAT32, INT64, Dim, Node, Op, constant, dims, ops
from palmtop.passes.fold import folded
from palmtop.passes.legalize import OpKey, idioms
from palmtop.passes.legalize.low_precision import decompose_attention
from palmtop.passes.legalize.scalars import emulate_rint_and_bools

Expansion: TypeAlias = Callable[[NnapiBuilder, Node, Any], Node | None]
"""Takes the builder, a node and the node's op. It returns the same values from simpler ops, or None to decline."""

_ERF_COEFFICIENTS = (-7.018275, 14.055842, -8.2493944, -0.3650619, 6.5826832, 4.5134742)
"""A minimax fit: erf(4t) is tanh(t * polynomial(t * t)) to within 2e-6. At t = 1 it rounds to 1, as GELU needs."""

_MAX_CUMSUM_LENGTH = 4096  # a running sum takes a square matrix with a side of its length
_to_float = ops.Cast(FLOAT32)


def _decompose(build: NnapiBuilder, node: Node, op: Op) -> Node | None:
    return op.decompose(*node.inputs)


def _logic(build: NnapiBuilder, node: Node, op: ops.Elementwise) -> Node | None:
    if node.dtype != BOOL:
        return None
    p, q = _to_float(node.inputs[0]), _to_float(node.inputs[-1])
    match op:
        case ops.bit_and:
            return ops.mul(p, q)
        case ops.bit_or:
            return ops.maximum(p, q)
        case ops.bit_xor:
            return ops.absolute(ops.sub(p, q))
    return ops.sub(1, p)


def _integer_division(build: NnapiBuilder, node: Node, op: ops.Elementwise) -> Node | None:
    """Compute `(2x + sign(x)) / 2y`. The half that this adds keeps a driver's inexact 6 / 3 from being cut to 1."""
    if node.dtype == FLOAT32:
        return None
    x, y = map(ops.Cast(INT64), node.inputs)
    is_nonzero = ops.minimum(ops.absolute(y), 1)  # a divisor of zero must give zero
    sign = ops.minimum(ops.maximum(x, -1), 1)
    dividend = ops.mul(ops.add(ops.add(x, x), sign), is_nonzero)
    divisor = ops.add(ops.add(y, y), ops.sub(1, is_nonzero))
    return ops.Cast(INT64)(ops.div(_to_float(dividend), _to_float(divisor)))


def _erf(build: NnapiBuilder, node: Node, op: ops.Elementwise) -> Node:
    t = idioms.Clip(-1, 1)(ops.mul(node.inputs[0], 1 / 4))
    square = ops.mul(t, t)
    polynomial = constant(_ERF_COEFFICIENTS[0], FLOAT32)
    for coefficient in _ERF_COEFFICIENTS[1:]:
        polynomial = ops.add(ops.mul(polynomial, square), coefficient)
    return ops.tanh(ops.mul(t, polynomial))


def _cos(build: NnapiBuilder, node: Node, op: ops.Elementwise) -> Node:
    sine_of_half = ops.sin(ops.mul(node.inputs[0], 0.5))
    return ops.sub(1, ops.mul(ops.mul(sine_of_half, sine_of_half), 2))


def _activation(build: NnapiBuilder, node: Node, op: idioms.Activation) -> Node | None:
    (x,) = node.inputs
    match op:
        case idioms.silu:
            return ops.mul(x, idioms.sigmoid(x))
        case idioms.hard_swish if build.level < 4:
            return ops.mul(x, idioms.hard_sigmoid(x))
        case idioms.hard_sigmoid:
            return ops.mul(idioms.Clip(0, 6)(ops.add(x, 3)), 1 / 6)
    return None


def _clip(build: NnapiBuilder, node: Node, op: idioms.Clip) -> Node | None:
    (x,) = node.inputs
    if op == idioms.Clip(0, 1):
        return idioms.Clip(-1, 1)(idioms.relu(x))
    return None if op in FUSE_CODES else ops.minimum(ops.maximum(x, op.low), op.high)


def _reduce_minimum(build: NnapiBuilder, node: Node, op: ops.Reduce) -> Node | None:
    if op.combine != ops.minimum:
        return None
    return ops.neg(ops.Reduce(ops.maximum, op.axes)(ops.neg(_to_float(node.inputs[0]))))


def _cumsum(build: NnapiBuilder, node: Node, op: ops.CumSum) -> Node | None:
    """Multiply by a triangle of ones. That would spread a NaN backwards, so it is done for integers only."""
    length = node.shape[op.axis]
    if node.dtype == FLOAT32 or dims.bounds(length)[0] > _MAX_CUMSUM_LENGTH:
        return None
    positions = _to_float(ops.Iota(length)())
    triangle = idioms.Clip(0, 1)(ops.sub(ops.add(positions, 1), ops.Reshape((length, 1))(positions)))
    order = (*(axis for axis in range(node.rank) if axis != op.axis), op.axis)
    moved = ops.Transpose(order)(_to_float(node.inputs[0]))
    sums = ops.matmul(ops.Reshape((dims.product(moved.shape[:-1]), length))(moved), triangle)
    return ops.Transpose(tuple(map(order.index, range(node.rank))))(ops.Reshape(moved.shape)(sums))


def _layer_norm(build: NnapiBuilder, node: Node, op: ops.LayerNorm) -> Node:
    x, gamma, beta = node.inputs
    mean = idioms.Mean((x.rank - 1,))
    centred = ops.sub(x, mean(x))
    epsilon = constant(op.epsilon, FLOAT32)
    if build.relaxed:
        # A square overflows fp16 from 256 up, and an epsilon of 1e-12 vanishes. So each row is first scaled to +-1.
        root = max(math.sqrt(op.epsilon), float(np.finfo(np.float16).smallest_normal))
        largest = ops.add(ops.Reduce(ops.maximum, mean.axes)(ops.absolute(centred)), root)
        centred = ops.div(centred, largest)
        scaled_root = ops.div(root, largest)
        epsilon = ops.mul(scaled_root, scaled_root)
    deviation = ops.sqrt(ops.add(mean(ops.mul(centred, centred)), epsilon))
    return ops.add(ops.mul(ops.div(centred, deviation), gamma), beta)


def _attention(build: NnapiBuilder, node: Node, op: ops.Attention) -> Node | None:
    return decompose_attention(node, in_fp16=True) if build.relaxed else op.decompose(*node.inputs)


def _convolution(build: NnapiBuilder, node: Node, op: ops.Conv) -> Node | None:
    if op.epilogue.terms:
        return op.split_epilogue(node)
    x = node.inputs[0]
    if any(map(_is_padded_too_widely, op.window, x.shape[1:3])):
        return _pad_separately(op, *node.inputs)
    is_dilated = any(window_axis.dilation > 1 for window_axis in op.window)
    return _group_by_group(op, *node.inputs) if is_dilated and op.groups not in (1, x.shape[3]) else None


def _is_padded_too_widely(window_axis: ops.WindowAxis, length: Dim) -> bool:
    """Android refuses a window that lies wholly in the padding, though its headers do not say so."""
    sides = window_axis.pad_before, window_axis.pad_after(length)
    return not all(dims.at_most(side, window_axis.input_span(1) - 1) for side in sides)


def _pad_separately(op: ops.Conv, x: Node, weight: Node, bias: Node) -> Node:
    window_axes = list(op.window)
    for axis, window_axis in enumerate(op.window, 1):
        if _is_padded_too_widely(window_axis, x.shape[axis]):
            # No border may be empty, so each is at least 1 wide. What the windows do not reach is cut off again.
            before = dims.maximum(window_axis.pad_before, 1)
            after = dims.maximum(window_axis.pad_after(x.shape[axis]), 1)
            x = ops.pad(x, axis, before, after, constant(0, x.dtype))
            x = ops.Slice(axis, before - window_axis.pad_before, window_axis.input_span(window_axis.output_size))(x)
            window_axes[axis - 1] = window_axis._replace(pad_before=0)
    return replace(op, window=ops.Window(*window_axes))(x, weight, bias)


def _group_by_group(op: ops.Conv, x: Node, weight: Node, bias: Node) -> Node:
    """Run one plain convolution for each group, because NNAPI's grouped convolution has no dilation."""

    def part(whole: Node, axis: int, group: int) -> Node:
        length = whole.shape[axis] // op.groups
        sliced = ops.Slice(axis, group * length, length)(whole)
        return folded(sliced) if whole.is_constant else sliced

    plain = replace(op, groups=1)
    return ops.Concat(3)(*(plain(part(x, 3, i), part(weight, 0, i), part(bias, 0, i)) for i in range(op.groups)))


def _pool(build: NnapiBuilder, node: Node, op: ops.Pool) -> Node | None:
    """NNAPI has no sum over a window, and its max pool takes no dilation, and no padding as wide as the window."""
    (x,) = node.inputs
    channels = x.shape[3]
    if op.combine == ops.add and isinstance(channels, int) and x.dtype == FLOAT32:
        ones = np.ones((channels, op.window.vertical.kernel_size, op.window.horizontal.kernel_size, 1), FLOAT32)
        return ops.Conv(window=op.window, groups=channels)(x, constant(ones), constant(np.zeros(channels, FLOAT32)))
    is_plain_max_pool = op.combine == ops.maximum and all(
        window_axis.dilation == 1 and not _is_padded_too_widely(window_axis, length)
        for window_axis, length in zip(op.window, x.shape[1:3], strict=True)
    )
    return None if is_plain_max_pool else op.decompose(x)


EXPANSIONS: Mapping[OpKey, Expansion] = {
    # `legalize` could decompose these, but here every part keeps the layer's name, for drivers' messages.
    **dict.fromkeys((ops.Gelu, ops.LogSoftmax, ops.Formula, ops.Literal, ops.ReduceFormula), _decompose),
    **dict.fromkeys((ops.bit_and, ops.bit_or, ops.bit_xor, ops.bit_not), _logic),
    **dict.fromkeys((ops.rint, ops.equal, ops.Cast), lambda build, node, op: emulate_rint_and_bools(node)),
    ops.less_equal: lambda build, node, op: ops.bit_or(ops.less(*node.inputs), ops.equal(*node.inputs)),
    ops.div: _integer_division,
    ops.erf: _erf,
    ops.cos: _cos,
    **dict.fromkeys((idioms.silu, idioms.hard_swish, idioms.hard_sigmoid), _activation),
    idioms.Clip: _clip,
    ops.Concat: lambda build, node, op: node.inputs[0] if len(node.inputs) == 1 else None,  # Android wants two
    ops.Reduce: _reduce_minimum,
    ops.CumSum: _cumsum,
    ops.LayerNorm: _layer_norm,
    ops.Attention: _attention,
    ops.Linear: lambda build, node, op: op.split_epilogue(node) if op.epilogue.terms else None,
    ops.Conv: _convolution,
    ops.Pool: _pool,
}
