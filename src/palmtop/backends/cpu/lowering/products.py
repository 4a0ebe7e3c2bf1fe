"""Matrix products, attention, and the normalisation that feeds them."""

from dataclasses import replace

from palmtop.backends.cpu.formats import FORMATS
from palmtop.backends.cpu.kernels.attention import Attention
from palmtop.backends.cpu.kernels.base import Either, Kernel
from palmtop.backends.cpu.kernels.gemm import Linear
from palmtop.backends.cpu.kernels.gemv import MAX_GEMV_ROWS, Gemv, GemvAttention
from palmtop.backends.cpu.kernels.matmul import MatMul
from palmtop.backends.cpu.kernels.norm_quantise import NormQuantise
from palmtop.backends.cpu.kernels.prologue import LinearOfFormula
from palmtop.backends.cpu.kernels.softmax import LogSoftmax, Softmax
from palmtop.backends.cpu.lowering import layers
from palmtop.backends.cpu.lowering.builder import UNUSED, PlanBuilder, temporary
from palmtop.backends.lowering import rotation
from palmtop.backends.lowering.buffers import View
from palmtop.backends.lowering.layout import Layout
from palmtop.graph import Node, Shape, ops
from palmtop.graph.dims import at_most, fixed, product


def layer_norm(build: PlanBuilder, node: Node, op: ops.LayerNorm) -> View:
    """Also quantises its rows for the first int8 layer that reads them, while they are in cache."""
    x, gain, shift = (build.with_dense_rows(build.view(operand)) for operand in node.inputs)
    linears = (user for user in build.graph.users[node] if isinstance(user.op, ops.Linear) and user.inputs[0] is node)
    layer = next((linear for linear in linears if layers.format_of(linear).rotated), None)
    kernel = NormQuantise(x.layout, build.planner.row_group(fixed(node.shape[-1])), op.epsilon)
    plain = quantised = weights = UNUSED
    if layer is not None and all(vector.is_constant for vector in node.inputs[1:]):
        quantised, weights = _quantised_rows(build, node.shape), layers.packed_weights(build, layer, node)
        build.quantised[layer], kernel = (quantised, weights), replace(kernel, quantised=quantised.layout)
    if layer not in build.quantised or build.graph.only_user(node) is not layer or node in layer.inputs[1:]:
        plain = build.result(node)
        kernel = replace(kernel, normalised=plain.layout)
    return build.run(kernel, plain, quantised, x, gain, shift, weights, overwritable=[x])


def linear(build: PlanBuilder, node: Node, op: ops.Linear) -> View:
    (tiling, steps), width = layers.tiling_for(build, node), fixed(node.inputs[0].shape[-1])
    if node.inputs[0] in build.put_off:
        return _linear_of_formula(build, node, node.inputs[0])
    if tiling.tile.format.rotated:
        x, weights = build.quantised.get(node) or _quantise(build, node)
    else:
        x, dot = build.with_dense_rows(build.view(node.inputs[0])), tiling.tile.dot
        if x.layout.dtype != dot.left or any(
            step % dot.values_per_word != 0 for step in (width, *x.layout.strides[:-1])
        ):
            return _as_convolution(build, node, x)
        weights = layers.packed_weights(build, node)
    x = build.with_dense_rows(build.reshaped(x, (x.layout.rows, x.layout.shape[-1])))
    epilogue, views = layers.epilogue_for(build, node, node.shape)
    return build.run(Linear(tiling, steps, x.layout, width, epilogue), *views, x, weights, overwritable=views[1:])


def absorbing_linear(build: PlanBuilder, node: Node) -> Node | None:
    """The fp32 layer that can compute this formula on its way in, if it joins an image with something smaller."""
    if not isinstance(node.op, ops.Formula) or node.rank != 4 or all(x.shape == node.shape for x in node.inputs):
        return None
    layer = build.graph.only_user(node)
    if layer is None or not isinstance(layer.op, ops.Linear) or node in layer.inputs[1:]:
        return None
    return layer if layers.format_of(layer) == FORMATS["fp32"] else None


def _linear_of_formula(build: PlanBuilder, node: Node, rows: Node) -> View:
    assert isinstance(rows.op, ops.Formula)
    (tiling, steps), width = layers.tiling_for(build, node), fixed(rows.shape[-1])
    inputs = [build.broadcast(x, rows.shape) for x in rows.inputs]
    epilogue, views = layers.epilogue_for(build, node, node.shape)
    block = Layout.spaced(rows.dtype, (tiling.block_rows, width))
    kernel = LinearOfFormula(tiling, steps, block, width, epilogue, rows.op, tuple(x.layout for x in inputs))
    return build.run(kernel, *views, *inputs, layers.packed_weights(build, node), overwritable=views[1:])


def matmul(build: PlanBuilder, node: Node, op: ops.MatMul) -> View:
    result, (rows, columns) = build.result(node), node.shape[-2:]
    left, right = (build.view(x) for x in node.inputs)
    left, right = (x.seen_as(x.layout.broadcast((*node.shape[:-2], *x.layout.shape[-2:]))) for x in (left, right))
    # With few columns, it is the transposed product that has few rows.
    is_turned = at_most(columns, MAX_GEMV_ROWS) and not at_most(rows, build.isa.lanes)
    target, left, right = map(_transposed, (result, right, left)) if is_turned else (result, left, right)
    left = build.with_dense_rows(left)
    right = right if right.layout.strides[-2] == 1 else build.with_dense_rows(right)
    layouts = target.layout, left.layout, right.layout
    (rows, steps), columns = left.layout.shape[-2:], right.layout.shape[-1]
    tiling = build.planner.product(build.planner.tile(FORMATS["fp32"], columns), columns, steps)
    has_more_to_fetch = not right.layout.has_dense_rows or product(node.shape[:-2]) != 1
    tiled = MatMul(replace(tiling, streams_weights=has_more_to_fetch), steps, *layouts)
    build.run(Either.of(rows - MAX_GEMV_ROWS, Gemv(*layouts), tiled), target, left, right)
    return result


def _transposed(x: View) -> View:
    *batch, rows, columns = range(len(x.layout.shape))
    return x.seen_as(x.layout.select((*batch, columns, rows)))


def softmax(build: PlanBuilder, node: Node, op: ops.Softmax | ops.LogSoftmax) -> View:
    result, x = build.result(node), build.with_dense_rows(build.view(node.inputs[0]))
    kernel = Softmax if isinstance(op, ops.Softmax) else LogSoftmax
    return build.run(kernel((result.layout, x.layout)), result, x, overwritable=[x])


def attention(build: PlanBuilder, node: Node, op: ops.Attention) -> View:
    """The result lies token by token, so that merging the heads afterwards moves nothing."""
    batch, heads, queries, width = node.shape
    merged = layers.product_result(build, node, (batch, queries, heads * width))
    split = build.reshaped(merged, (batch, queries, heads, width))
    result = split.seen_as(split.layout.select((0, 2, 1, 3)))
    views = [result, *(build.with_dense_rows(build.view(x)) for x in node.inputs[:3])]
    masks = [build.broadcast(x, (batch, heads, queries, node.inputs[1].shape[2])) for x in node.inputs[3:]]
    result_layout, query, key, value = (view.layout for view in views)
    layouts = result_layout, query, key, value, tuple(mask.layout for mask in masks)
    kernel: Kernel = Attention(op, *layouts, build.planner.attention_tile(op.precision))
    if queries != key.shape[2]:  # or few queries mean few keys, and nothing is lost
        kernel = Either.of(queries - MAX_GEMV_ROWS, GemvAttention(op, *layouts), kernel)
    return build.run(kernel, *views, *masks)


def _as_convolution(build: PlanBuilder, node: Node, x: View) -> View:
    """Rows that only need converting or padding are the patches of a 1x1 window."""
    shape = x.layout.shape
    image = build.with_dense_rows(build.reshaped(x, shape if len(shape) == 4 else (1, 1, x.layout.rows, shape[-1])))
    window = ops.Window(*map(ops.WindowAxis, image.layout.shape[1:3]))
    return layers.convolve(build, node, ops.Conv(window=window), image)


def _quantise(build: PlanBuilder, layer: Node) -> tuple[View, View]:
    """A step of its own, since it is too much work to repeat in each thread that shares these rows."""
    x, weights = build.with_dense_rows(build.view(layer.inputs[0])), layers.packed_weights(build, layer)
    quantised = _quantised_rows(build, x.layout.shape)
    kernel = NormQuantise(x.layout, build.planner.row_group(fixed(x.layout.shape[-1])), quantised=quantised.layout)
    build.run(kernel, UNUSED, quantised, x, UNUSED, UNUSED, weights)
    return quantised, weights


def _quantised_rows(build: PlanBuilder, shape: Shape) -> View:
    padded = (*shape[:-1], rotation.padded(fixed(shape[-1])))
    return temporary(Layout.spaced(build.isa.dots["int8"].left, padded, spare_bytes=4))
