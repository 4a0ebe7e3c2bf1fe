"""Spells the ops that NNAPI lacks with ones that it has."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from palmtop.graph import BOOL, FLOAT32, INT64, Dim, Node, constant, dims, ops
from palmtop.graph.ops.movement import with_axis
from palmtop.graph.ops.windows import pad
from palmtop.passes.fold import folded
from palmtop.passes.legalize import idioms
from palmtop.passes.legalize.halves import spell_attention
from palmtop.passes.legalize.scalars import spell_scalars

FUSE_CODES = {idioms.relu: 1, idioms.Clip(-1, 1): 2, idioms.Clip(0, 6): 3}
"""The activations that an operation can apply to its own result."""

_ERF = (-7.018275, 14.055842, -8.2493944, -0.3650619, 6.5826832, 4.5134742)
"""A minimax fit: erf(4t) is tanh(t * polynomial(t * t)) to within 2e-6. At t = 1 it rounds to 1, as GELU needs."""

_LONGEST_RUNNING_TOTAL = 4096  # it takes a square matrix of that side
_floats = ops.Cast(FLOAT32)


def spell_out(node: Node, level: int, relaxed: bool) -> Node | None:
    """The same values from simpler ops, or None to lower the node as it is. Booleans may come back as floats."""
    op, inputs = node.op, node.inputs
    x = inputs[0] if inputs else node
    match op:
        case ops.WeightedLayer() if op.epilogue.terms:
            return op.split_epilogue(node)
        case ops.Conv(window=window) if any(map(_is_padded_too_widely, window, x.shape[1:3])):
            return _padded_apart(op, *inputs)
        case ops.Conv(window=window, groups=groups):
            is_dilated = any(slide.dilation > 1 for slide in window)
            return _group_by_group(op, *inputs) if is_dilated and groups not in (1, x.shape[3]) else None
        case ops.Concat() if len(inputs) == 1:  # Android wants two
            return x
        case ops.Pool():
            return _pool(op, x)
        case ops.Linear() | ops.Softmax():
            return None
        case ops.LayerNorm(epsilon):
            return _layer_norm(*inputs, epsilon=epsilon, relaxed=relaxed)
        case ops.Attention() if relaxed:
            return spell_attention(node, in_half=True)
        case ops.Reduce(ops.minimum, axes):
            return ops.neg(ops.Reduce(ops.maximum, axes)(ops.neg(_floats(x))))
        case ops.CumSum(axis) if node.dtype != FLOAT32 and dims.bounds(x.shape[axis])[0] <= _LONGEST_RUNNING_TOTAL:
            return _running_total(_floats(x), axis)
        case ops.div if node.dtype != FLOAT32:
            return _quotient(*map(ops.Cast(INT64), inputs))
        case ops.less_equal:
            return ops.bit_or(ops.less(*inputs), ops.equal(*inputs))
        case ops.bit_and | ops.bit_or | ops.bit_xor | ops.bit_not if node.dtype == BOOL:
            return _logic(node)
        case ops.erf:
            clipped = idioms.Clip(-1, 1)(ops.mul(x, 1 / 4))
            square, first = ops.mul(clipped, clipped), constant(_ERF[0], FLOAT32)
            return ops.tanh(ops.mul(clipped, reduce(lambda y, c: ops.add(ops.mul(y, square), c), _ERF[1:], first)))
        case ops.cos:
            half = ops.sin(ops.mul(x, 0.5))
            return ops.sub(1, ops.mul(ops.mul(half, half), 2))
        case idioms.silu:
            return ops.mul(x, idioms.sigmoid(x))
        case idioms.hard_swish if level < 4:
            return ops.mul(x, idioms.hard_sigmoid(x))
        case idioms.hard_sigmoid:
            return ops.mul(idioms.Clip(0, 6)(ops.add(x, 3)), 1 / 6)
        case idioms.Clip(0, 1):
            return idioms.Clip(-1, 1)(idioms.relu(x))
        case idioms.Clip(low, high) if op not in FUSE_CODES:
            return ops.minimum(ops.maximum(x, low), high)
    return spell_scalars(node) or op.decompose(*inputs)


def _logic(node: Node) -> Node:
    p, q = _floats(node.inputs[0]), _floats(node.inputs[-1])
    match node.op:
        case ops.bit_and:
            return ops.mul(p, q)
        case ops.bit_or:
            return ops.maximum(p, q)
        case ops.bit_xor:
            return ops.absolute(ops.sub(p, q))
    return ops.sub(1, p)


def _is_padded_too_widely(slide: ops.WindowAxis, length: Dim) -> bool:
    """Android refuses a window that lies wholly in the padding, though its headers do not say so."""
    return not all(dims.at_most(side, slide.input_span(1) - 1) for side in (slide.pad_before, slide.pad_after(length)))


def _padded_apart(op: ops.Conv, x: Node, weight: Node, bias: Node) -> Node:
    slides = list(op.window)
    for axis, slide in enumerate(op.window, 1):
        if _is_padded_too_widely(slide, x.shape[axis]):
            # No border may be empty. What the windows do not reach is cut off again.
            before, after = dims.maximum(slide.pad_before, 1), dims.maximum(slide.pad_after(x.shape[axis]), 1)
            x = pad(x, axis, before, after, constant(0, x.dtype))
            x = ops.Slice(axis, before - slide.pad_before, slide.input_span(slide.output_size))(x)
            slides[axis - 1] = slide._replace(pad_before=0)
    return replace(op, window=ops.Window(*slides))(x, weight, bias)


def _group_by_group(op: ops.Conv, x: Node, weight: Node, bias: Node) -> Node:
    """NNAPI's grouped convolution has no dilation."""

    def share(whole: Node, axis: int, group: int) -> Node:
        length = whole.shape[axis] // op.groups
        part = ops.Slice(axis, group * length, length)(whole)
        return folded(part) if whole.is_constant else part

    plain = replace(op, groups=1)
    return ops.Concat(3)(*(plain(share(x, 3, i), share(weight, 0, i), share(bias, 0, i)) for i in range(op.groups)))


def _quotient(x: Node, y: Node) -> Node:
    """Of integers. Half is added to the dividend, so that a driver's inexact 6 / 3 cannot be cut to 1."""
    divides = ops.minimum(ops.absolute(y), 1)  # 0 where the divisor is, which makes the result 0
    dividend = ops.mul(ops.add(ops.add(x, x), ops.minimum(ops.maximum(x, -1), 1)), divides)
    return ops.Cast(INT64)(ops.div(_floats(dividend), _floats(ops.add(ops.add(y, y), ops.sub(1, divides)))))


def _pool(op: ops.Pool, x: Node) -> Node | None:
    """NNAPI has no sum over a window, and its maximum takes no padding as wide as the window."""
    channels, slides = x.shape[3], list(zip(op.window, x.shape[1:3], strict=True))
    if op.combine == ops.add and isinstance(channels, int) and x.dtype == FLOAT32:
        ones = constant(
            np.ones((channels, op.window.vertical.kernel_size, op.window.horizontal.kernel_size, 1), FLOAT32)
        )
        return ops.Conv(window=op.window, groups=channels)(x, ones, constant(np.zeros(channels, FLOAT32)))
    fits = op.combine == ops.maximum and all(
        slide.dilation == 1 and not _is_padded_too_widely(slide, length) for slide, length in slides
    )
    return None if fits else op.decompose(x)


def _layer_norm(x: Node, gain: Node, shift: Node, *, epsilon: float, relaxed: bool) -> Node:
    mean = idioms.Mean((x.rank - 1,))
    centred, floor = ops.sub(x, mean(x)), constant(epsilon, FLOAT32)
    if relaxed:
        # A square overflows fp16 from 256 up, and an epsilon of 1e-12 vanishes. So each row is first scaled to +-1.
        root = max(math.sqrt(epsilon), float(np.finfo(np.float16).smallest_normal))
        largest = ops.add(ops.Reduce(ops.maximum, mean.axes)(ops.absolute(centred)), root)
        centred, scaled_root = ops.div(centred, largest), ops.div(root, largest)
        floor = ops.mul(scaled_root, scaled_root)
    deviation = ops.sqrt(ops.add(mean(ops.mul(centred, centred)), floor))
    return ops.add(ops.mul(ops.div(centred, deviation), gain), shift)


def _running_total(x: Node, axis: int) -> Node:
    """A product with a triangle of ones. It would spread a NaN backwards, so it is for whole numbers only."""
    length = x.shape[axis]
    order = (*with_axis(tuple(range(x.rank)), axis), axis)
    places = _floats(ops.Iota(length)())
    triangle = idioms.Clip(0, 1)(ops.sub(ops.add(places, 1), ops.Reshape((length, 1))(places)))
    moved = ops.Transpose(tuple(map(dims.fixed, order)))(x)
    totals = ops.matmul(ops.Reshape((dims.product(moved.shape[:-1]), length))(moved), triangle)
    return ops.Transpose(tuple(map(order.index, range(x.rank))))(ops.Reshape(moved.shape)(totals))
