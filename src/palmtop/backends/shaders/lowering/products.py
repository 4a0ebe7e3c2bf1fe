"""Layers, matrix products, attention, and the normalisation that feeds them."""

from functools import lru_cache

from palmtop.backends.lowering import rotation
from palmtop.backends.lowering.buffers import View
from palmtop.backends.lowering.nodes import is_depthwise, matrix_shape
from palmtop.backends.shaders.kernels import product, rows, windows
from palmtop.backends.shaders.kernels.attention import Attention
from palmtop.backends.shaders.kernels.base import threads_for
from palmtop.backends.shaders.kernels.weights import Packing
from palmtop.backends.shaders.lang import U32
from palmtop.backends.shaders.lowering.builder import Builder, temporary
from palmtop.backends.shaders.target import Target, Tile
from palmtop.graph import FLOAT32, Array, Dim, Graph, Node, dims, ops

MAX_SINGLE_ROWS, MAX_SHORT_ROWS = 2, 512
FEWEST_WEIGHTS_TO_QUANTISE = 1 << 20
"""A smaller layer does not repay a dispatch of its own for its rows. After a LayerNorm it needs none."""


def packing_for(graph: Graph, layer: Node, target: Target, precision: str | None = None) -> Packing:
    assert isinstance(layer.op, ops.WeightedLayer)
    (groups, columns, width), taps = (
        matrix_shape(layer),
        layer.op.window.kernel_size if isinstance(layer.op, ops.Conv) else 1,
    )
    precision = (precision or layer.op.precision) if layer.inputs[0].dtype == FLOAT32 else "quantised"
    fits = isinstance(layer.op, ops.Linear) and width % rotation.BLOCK == 0 and width <= rows.WIDEST_QUANTISED
    repays = _served_layer(graph, layer.inputs[0]) is layer or columns * width >= FEWEST_WEIGHTS_TO_QUANTISE
    dots = target.packed_dots and precision in ("int8", "int4") and fits and repays
    return Packing(precision, groups, columns // groups, taps, width // taps, dots)


def tile_for(build: Builder, height: Dim, vectors: Dim, steps: Dim) -> Tile:
    """The target's tile for so many rows, narrowed if it would reach far past the last column."""
    height, vectors, steps = (dims.evaluate(dim, build.typical) for dim in (height, vectors, steps))
    tiles = build.target.tiles
    tile = tiles.single if height <= MAX_SINGLE_ROWS else tiles.short if height <= MAX_SHORT_ROWS else tiles.tall
    tile = tile._replace(splits=threads_for(steps // 2, tile.splits))
    while dims.round_up(vectors, tile.vectors * tile.across) > 1.2 * vectors:
        if tile.across > 1:
            tile = tile._replace(across=tile.across // 2, down=tile.down * (2 if height > MAX_SINGLE_ROWS else 1))
        else:
            tile = tile._replace(vectors=tile.vectors - 1)
    return tile


def layer_norm(build: Builder, node: Node, op: ops.LayerNorm) -> View:
    operands, layer = [build.view(x) for x in node.inputs], _served_layer(build.graph, node)
    if layer is None or not packing_for(build.graph, layer, build.target).dots:
        return build.run(rows.LayerNorm(op.epsilon), build.result(node), *operands)
    levels, balance, weights = _rotated(build, layer, node)
    build.quantised[layer] = levels, weights
    return build.run(rows.NormaliseAndQuantise(op.epsilon), build.result(node), levels, *operands, balance)


def layer(build: Builder, node: Node, op: ops.Linear | ops.Conv) -> View:
    result, x, (weight, bias) = build.result(node), build.view(node.inputs[0]), node.inputs[1:3]
    extras = [build.broadcast(extra, node.shape) for extra in node.inputs[3:]]
    if isinstance(op, ops.Conv) and is_depthwise(node):
        shape = (1 + op.window.kernel_size, dims.round_up(node.shape[3], 4))
        taps = build.constant(bias.dtype, shape, lambda: windows.pack_taps(weight.load(), bias.load()))
        return build.run(windows.Windows(op), result, x, taps, *extras)

    packing, target, patches = packing_for(build.graph, node, build.target), result, None
    if node in build.quantised:
        x, weights = build.quantised[node]
    elif packing.dots:
        levels, balance, weights = _rotated(build, node, None)
        x = build.run(rows.Quantise(), levels, x, balance)
    else:
        weights = build.constant(U32, (packing.bytes // 4,), lambda: packing.pack(weight.load(), bias.load()))
    if isinstance(op, ops.Conv):
        patches = product.Patches(op.window, op.padding)
        target, x, *extras = (_groups_first(build, view, op.groups) for view in (result, x, *extras))
    tile = tile_for(build, result.layout.rows, packing.vectors, packing.steps)
    build.run(product.Layer(tile, packing, op.epilogue, patches), target, x, weights, *extras)
    return result


def pool(build: Builder, node: Node, op: ops.Pool) -> View:
    return build.run(windows.Windows(op), build.result(node), build.view(node.inputs[0]))


def matmul(build: Builder, node: Node, op: ops.MatMul) -> View:
    left, right = (build.broadcast(x, (*node.shape[:-2], *x.shape[-2:])) for x in node.inputs)
    vectors, steps = (dims.ceil_div(x.layout.shape[-1], 4) for x in (right, left))
    return build.run(product.MatMul(tile_for(build, node.shape[-2], vectors, steps)), build.result(node), left, right)


def attention(build: Builder, node: Node, op: ops.Attention) -> View:
    """The result lies token by token, so that merging the heads afterwards moves nothing."""
    batch, heads, queries, width = node.shape
    merged = temporary(node.dtype, (batch, queries, heads, width))
    masks = [build.broadcast(x, (batch, heads, queries, node.inputs[1].shape[2])) for x in node.inputs[3:]]
    result = merged.seen_as(merged.layout.select((0, 2, 1, 3)))
    return build.run(Attention(op), result, *map(build.view, node.inputs[:3]), *masks)


def _served_layer(graph: Graph, norm: Node) -> Node | None:
    """The first linear layer that reads a LayerNorm, which can quantise that layer's rows as it goes."""
    if not isinstance(norm.op, ops.LayerNorm) or not all(x.is_constant for x in norm.inputs[1:]):
        return None
    return next((x for x in graph.users[norm] if isinstance(x.op, ops.Linear) and x.inputs[0] is norm), None)


def _rotated(build: Builder, layer: Node, norm: Node | None) -> tuple[View, View, View]:
    """Room for the layer's quantised rows, their balance, and its weights."""
    assert isinstance(layer.op, ops.WeightedLayer)
    packing, calibration, (x, weight, bias) = (
        packing_for(build.graph, layer, build.target),
        layer.op.calibration,
        layer.inputs[:3],
    )

    @lru_cache(1)
    def rotate() -> tuple[Array, Array, Array]:
        gain_and_shift = (norm.inputs[1].load(), norm.inputs[2].load()) if norm else None
        return rotation.rotate_layer(weight.load(), bias.load(), gain_and_shift, calibration)

    def pack() -> Array:
        packed = packing.pack(*rotate()[1:])
        rotate.cache_clear()  # one layer is in memory at a time
        return packed

    levels = temporary(U32, (*x.shape[:-1], packing.depth // 4 + 4))
    balance = build.constant(FLOAT32, (2, packing.depth), lambda: rotate()[0])
    return levels, balance, build.constant(U32, (packing.bytes // 4,), pack)


def _groups_first(build: Builder, x: View, groups: int) -> View:
    *pixels, channels = x.layout.shape
    split = build.reshaped(x, (*pixels, groups, channels // groups))
    return split.seen_as(split.layout.select((3, 0, 1, 2, 4)))
