"""Matrix products, attention, and the normalisation that feeds them."""

from dataclasses import replace

from palmtop.backends.cpu import packing
from palmtop.backends.cpu.formats import FORMATS
from palmtop.backends.cpu.kernels.attention import Attention
from palmtop.backends.cpu.kernels.product import Linear, MatMul
from palmtop.backends.cpu.kernels.rows import Rows
from palmtop.backends.cpu.kernels.tile import Tile
from palmtop.backends.cpu.layout import Layout
from palmtop.backends.cpu.lowering import layers
from palmtop.backends.cpu.lowering.builder import UNUSED, PlanBuilder, temporary
from palmtop.backends.cpu.plan import View
from palmtop.graph import Node, Shape, ops
from palmtop.graph.dims import fixed


def layer_norm(build: PlanBuilder, node: Node, op: ops.LayerNorm) -> View:
    """Also encodes its rows for the first low-precision layer that reads them, while they are in cache."""
    x, gain, shift = (build.with_dense_rows(build.view(operand)) for operand in node.inputs)
    linears = (user for user in build.graph.users[node] if isinstance(user.op, ops.Linear) and user.inputs[0] is node)
    layer = next(filter(layers.rounds_its_input, linears), None)
    kernel = Rows(x.layout, build.planner.row_group(fixed(node.shape[-1])), op.epsilon)
    plain = encoded = weights = UNUSED
    if layer is not None and all(vector.is_constant for vector in node.inputs[1:]):
        tile = layers.tile_for(build, layer)
        encoded, weights = build.encoded[layer] = (
            _encoded_rows(tile, node.shape),
            layers.packed_weights(build, layer, node),
        )
        kernel = replace(kernel, tile=tile, encoded=encoded.layout)
    if layer not in build.encoded or build.graph.only_user(node) is not layer or node in layer.inputs[1:]:
        plain = build.result(node)
        kernel = replace(kernel, plain=plain.layout)
    return build.run(kernel, plain, encoded, x, gain, shift, weights, overwritable=[x])


def linear(build: PlanBuilder, node: Node, op: ops.Linear) -> View:
    (tiling, steps), width = layers.tiling_for(build, node), fixed(node.inputs[0].shape[-1])
    if node in build.encoded:
        x, weights = build.encoded[node]
    else:
        x, dot = build.with_dense_rows(build.view(node.inputs[0])), tiling.tile.dot
        aligned = all(step % dot.depth == 0 for step in (width, *x.layout.strides[:-1]))
        if not tiling.tile.format.rotated and not (x.layout.dtype == dot.left and aligned):
            return _as_convolution(build, node, x)
        weights = layers.packed_weights(build, node)
        if tiling.tile.format.rotated:  # too much work to repeat in each thread that shares these rows
            encoded = _encoded_rows(tiling.tile, x.layout.shape)
            kernel = Rows(x.layout, build.planner.row_group(width), tile=tiling.tile, encoded=encoded.layout)
            build.run(kernel, UNUSED, encoded, x, UNUSED, UNUSED, weights)
            x = encoded
    x = build.with_dense_rows(build.reshaped(x, (x.layout.rows, x.layout.shape[-1])))
    epilogue, views = layers.epilogue_for(build, node, node.shape)
    return build.run(Linear(tiling, steps, x.layout, width, epilogue), *views, x, weights, overwritable=views[1:])


def matmul(build: PlanBuilder, node: Node, op: ops.MatMul) -> View:
    left, right = (build.with_dense_rows(build.broadcast(x, (*node.shape[:-2], *x.shape[-2:]))) for x in node.inputs)
    result, columns, steps = build.result(node), node.shape[-1], left.layout.shape[-1]
    tiling = build.planner.product(build.planner.tile(FORMATS["fp32"], columns), columns, steps)
    kernel = MatMul(replace(tiling, streams_weights=False), steps, result.layout, left.layout, right.layout)
    return build.run(kernel, result, left, right)


def attention(build: PlanBuilder, node: Node, op: ops.Attention) -> View:
    """The result lies token by token, so that merging the heads afterwards moves nothing."""
    batch, heads, queries, width = node.shape
    merged = layers.product_result(build, node, (batch, queries, heads * width))
    split = build.reshaped(merged, (batch, queries, heads, width))
    result = split.seen_as(split.layout.select((0, 2, 1, 3)))
    views = [result, *(build.with_dense_rows(build.view(x)) for x in node.inputs[:3])]
    masks = [build.broadcast(x, (batch, heads, queries, node.inputs[1].shape[2])) for x in node.inputs[3:]]
    result_layout, query, key, value = (view.layout for view in views)
    tile = build.planner.attention_tile(op.precision)
    return build.run(
        Attention(op, tile, result_layout, query, key, value, masks[0].layout if masks else None), *views, *masks
    )


def _as_convolution(build: PlanBuilder, node: Node, x: View) -> View:
    """Rows that only need converting or padding are the patches of a 1x1 window."""
    shape = x.layout.shape
    image = build.with_dense_rows(build.reshaped(x, shape if len(shape) == 4 else (1, 1, x.layout.rows, shape[-1])))
    window = ops.Window(*map(ops.Slide, image.layout.shape[1:3]))
    return layers.convolve(build, node, ops.Conv(window=window), image)


def _encoded_rows(tile: Tile, shape: Shape) -> View:
    padded = (*shape[:-1], packing.encoded_width(tile, fixed(shape[-1])))
    return temporary(Layout.spaced(tile.dot.left, padded, spare_bytes=4 * tile.format.rotated))
