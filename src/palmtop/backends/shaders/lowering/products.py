"""Lowerings of layers, matrix products, attention, and the normalisation that feeds them."""

from collections.abc import Sequence
from functools import lru_cache

from palmtop.backends.lowering import rotation
from palmtop.backends.lowering.buffers import View
from palmtop.backends.lowering.builder import QuantisedInput
from palmtop.backends.lowering.nodes import is_depthwise, matrix_shape
from palmtop.backends.shaders.kernels import product, rows, windows
from palmtop.backends.shaders.kernels.attention import Attention
from palmtop.backends.shaders.kernels.base import Tensor, threads_for
from palmtop.backends.shaders.kernels.weights import Packing
from palmtop.backends.shaders.lang import U32
from palmtop.backends.shaders.lowering.builder import ShaderBuilder
from palmtop.backends.shaders.target import ShaderTile, Target
from palmtop.graph import FLOAT32, Array, Dim, Graph, Node, dims, ops

MAX_SINGLE_ROWS = 2
MAX_SHORT_ROWS = 512
"""The most rows of a product that uses the target's `single` tile, and its `short` tile."""
MIN_WEIGHTS_TO_QUANTISE = 1 << 20
"""A smaller layer gains too little from int8 to pay for a dispatch that quantises its input. A LayerNorm needs none."""


def packing_for(graph: Graph, layer: Node, target: Target, precision: str | None = None) -> Packing:
    """Choose how a layer's weights are stored and multiplied, in its own precision unless another is given."""
    assert isinstance(layer.op, ops.WeightedLayer)
    groups, columns, width = matrix_shape(layer)
    taps = layer.op.window.kernel_size if isinstance(layer.op, ops.Conv) else 1
    precision = (precision or layer.op.precision) if layer.inputs[0].dtype == FLOAT32 else "quantised"
    can_quantise = (
        isinstance(layer.op, ops.Linear) and width % rotation.BLOCK == 0 and width <= rows.MAX_QUANTISED_WIDTH
    )
    is_worthwhile = _layer_after(graph, layer.inputs[0]) is layer or columns * width >= MIN_WEIGHTS_TO_QUANTISE
    dots = target.packed_dots and precision in ("int8", "int4") and can_quantise and is_worthwhile
    return Packing(precision, groups, columns // groups, taps, width // taps, dots)


def tile_for(build: ShaderBuilder, height: Dim, vectors: Dim, steps: Dim) -> ShaderTile:
    """Return the target's tile for a product of this height, narrowed if it would reach far past the last column."""
    height, vectors, steps = (dims.evaluate(dim, build.typical_sizes) for dim in (height, vectors, steps))
    tiles = build.target.tiles
    tile = tiles.single if height <= MAX_SINGLE_ROWS else tiles.short if height <= MAX_SHORT_ROWS else tiles.tall
    tile = tile._replace(splits=threads_for(steps // 2, tile.splits))
    while dims.round_up(vectors, tile.vectors * tile.across) > 1.2 * vectors:
        if tile.across > 1:
            tile = tile._replace(across=tile.across // 2, down=tile.down * (2 if height > MAX_SINGLE_ROWS else 1))
        else:
            tile = tile._replace(vectors=tile.vectors - 1)
    return tile


def layer_norm(build: ShaderBuilder, node: Node, op: ops.LayerNorm) -> View:
    """The same dispatch quantises the rows for the layer after it, if that one uses packed dot products."""
    operands = [build.view(x) for x in node.inputs]
    layer = _layer_after(build.graph, node)
    if layer is None or not packing_for(build.graph, layer, build.target).dots:
        return build.run(rows.LayerNorm(op.epsilon), build.result(node), *operands)
    quantised, smoothing = _prepare_quantising(build, layer, node)
    build.quantised_inputs[layer] = quantised
    kernel = rows.NormaliseAndQuantise(op.epsilon)
    return build.run(kernel, build.result(node), quantised.rows, *operands, smoothing, result_count=2)


def layer(build: ShaderBuilder, node: Node, op: ops.Linear | ops.Conv) -> View:
    x = build.view(node.inputs[0])
    weight, bias = node.inputs[1:3]
    extras = [build.broadcast(extra, node.shape) for extra in node.inputs[3:]]
    target = result = _layer_result(build, node, [x, *extras])
    if isinstance(op, ops.Conv) and is_depthwise(node):
        shape = (1 + op.window.kernel_size, dims.round_up(node.shape[3], 4))
        filters = build.constant(bias.dtype, shape, lambda: windows.pack_filters(weight.load(), bias.load()))
        return build.run(windows.DirectWindow(op), result, x, filters, *extras)

    packing = packing_for(build.graph, node, build.target)
    if packing.dots:
        x, weights = build.quantised_inputs.get(node) or _quantise_input(build, node)
    else:
        weights = build.constant(U32, (packing.bytes // 4,), lambda: packing.pack(weight.load(), bias.load()))
    patches = None
    if isinstance(op, ops.Conv):
        patches = product.Patches(op.window, op.padding)
        target, x, *extras = (_groups_first(build, view, op.groups) for view in (result, x, *extras))
    tile = tile_for(build, result.layout.rows, packing.vectors, packing.steps)
    build.run(product.LayerProduct(tile, packing, op.epilogue, patches), target, x, weights, *extras)
    return result


def _layer_result(build: ShaderBuilder, layer: Node, operands: Sequence[View]) -> View:
    """Return the layer's part of a Concat that reads it, if it can be written there, or else a result of its own."""
    part = build.concat_part(layer)
    # A dispatch may not bind one buffer both to read and to write, as it would if an operand were another part.
    if part is None or any(x.buffer is part.buffer for x in operands):
        return build.result(layer)
    # Other readers of a part that is not aligned would have to load its elements one at a time.
    suits_readers = build.graph.only_user(layer) is not None or Tensor.of(part).is_aligned
    return part if suits_readers else build.result(layer)


def pool(build: ShaderBuilder, node: Node, op: ops.Pool) -> View:
    image = build.view(node.inputs[0])
    return build.run(windows.DirectWindow(op), _layer_result(build, node, [image]), image)


def matmul(build: ShaderBuilder, node: Node, op: ops.MatMul) -> View:
    left, right = (build.broadcast(x, (*node.shape[:-2], *x.shape[-2:])) for x in node.inputs)
    vectors = dims.ceil_div(right.layout.shape[-1], 4)
    steps = dims.ceil_div(left.layout.shape[-1], 4)
    return build.run(product.MatMul(tile_for(build, node.shape[-2], vectors, steps)), build.result(node), left, right)


def attention(build: ShaderBuilder, node: Node, op: ops.Attention) -> View:
    """The result is stored token by token, so that merging the heads afterwards moves no data."""
    batch, heads, queries, width = node.shape
    result = build.temporary(node.dtype, (batch, queries, heads, width)).transposed((0, 2, 1, 3))
    masks = [build.broadcast(x, (batch, heads, queries, node.inputs[1].shape[2])) for x in node.inputs[3:]]
    return build.run(Attention(op), result, *map(build.view, node.inputs[:3]), *masks)


def _layer_after(graph: Graph, norm: Node) -> Node | None:
    """If this is a LayerNorm with a constant gamma and beta, return the first linear layer whose input it is."""
    if not isinstance(norm.op, ops.LayerNorm) or not all(x.is_constant for x in norm.inputs[1:]):
        return None
    return next((x for x in graph.users[norm] if isinstance(x.op, ops.Linear) and x.inputs[0] is norm), None)


def _quantise_input(build: ShaderBuilder, layer: Node) -> QuantisedInput:
    quantised, smoothing = _prepare_quantising(build, layer, None)
    build.run(rows.Quantise(), quantised.rows, build.view(layer.inputs[0]), smoothing)
    return quantised


def _prepare_quantising(build: ShaderBuilder, layer: Node, norm: Node | None) -> tuple[QuantisedInput, View]:
    """Allocate the layer's quantised rows and store its rotated weights. Return those, and its smoothing scales."""
    assert isinstance(layer.op, ops.WeightedLayer)
    packing = packing_for(build.graph, layer, build.target)
    calibration = layer.op.calibration
    x, weight, bias = layer.inputs[:3]

    @lru_cache(1)
    def rotate() -> rotation.RotatedLayer:
        gamma_and_beta = (norm.inputs[1].load(), norm.inputs[2].load()) if norm else None
        return rotation.rotate_layer(weight.load(), bias.load(), gamma_and_beta, calibration)

    def pack() -> Array:
        packed = packing.pack(rotate().weight, rotate().bias)
        rotate.cache_clear()  # so that only one layer's weights are in memory at a time
        return packed

    quantised_rows = build.temporary(U32, (*x.shape[:-1], packing.depth // 4 + 4))  # the last vector holds the scale
    smoothing = build.constant(FLOAT32, (2, packing.depth), lambda: rotate().smoothing)
    return QuantisedInput(quantised_rows, build.constant(U32, (packing.bytes // 4,), pack)), smoothing


def _groups_first(build: ShaderBuilder, x: View, groups: int) -> View:
    """Return an image as [groups, batch, height, width, channels of a group]."""
    *pixels, channels = x.layout.shape
    return build.reshaped(x, (*pixels, groups, channels // groups)).transposed((3, 0, 1, 2, 4))
