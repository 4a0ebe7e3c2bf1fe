"""Lowerings of matrix products, attention, and the normalisations that feed them."""

from collections.abc import Iterator, Sequence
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
from palmtop.backends.cpu.lowering.builder import UNUSED, CpuBuilder, allocate
from palmtop.backends.lowering import rotation
from palmtop.backends.lowering.buffers import View
from palmtop.backends.lowering.builder import Group, QuantisedInput
from palmtop.backends.lowering.layout import Layout
from palmtop.graph import Graph, Node, Shape, ops
from palmtop.graph.dims import at_most, fixed, product


def layer_norm(build: CpuBuilder, node: Node, op: ops.LayerNorm) -> View:
    """While its rows are in cache, the kernel also quantises them for the first int8 layer that reads them."""
    x, gamma, beta = (build.with_dense_rows(build.view(operand)) for operand in node.inputs)
    kernel = NormQuantise(x.layout, build.planner.row_group(fixed(node.shape[-1])), op.epsilon)
    plain = quantised = weights = UNUSED
    layer = _layer_to_quantise_for(build.graph, node)
    if layer is not None:
        quantised = _quantised_rows(build, node.shape)
        weights = layers.packed_weights(build, layer, node)
        build.quantised_inputs[layer] = QuantisedInput(quantised, weights)
        kernel = replace(kernel, quantised=quantised.layout)
    is_read_as_floats = layer is None or build.graph.only_user(node) is not layer or node in layer.inputs[1:]
    if is_read_as_floats:
        plain = build.result(node)
        kernel = replace(kernel, normalised=plain.layout)
    return build.run(kernel, plain, quantised, x, gamma, beta, weights, result_count=2, overwritable=[x])


def _layer_to_quantise_for(graph: Graph, norm: Node) -> Node | None:
    """Gamma and beta must be constants, since they are folded into that layer's weights."""
    if not all(vector.is_constant for vector in norm.inputs[1:]):
        return None
    linears = (user for user in graph.users[norm] if isinstance(user.op, ops.Linear) and user.inputs[0] is norm)
    return next((layer for layer in linears if layers.format_of(layer).rotated), None)


def linear(build: CpuBuilder, node: Node, op: ops.Linear) -> View:
    tiling, steps = layers.tiling_for(build, node)
    width = fixed(node.inputs[0].shape[-1])
    if tiling.tile.format.rotated:
        x, weights = build.quantised_inputs.get(node) or _quantise_input(build, node)
    else:
        x = build.with_dense_rows(build.view(node.inputs[0]))
        dot = tiling.tile.dot
        if x.layout.dtype != dot.left or any(
            step % dot.values_per_word != 0 for step in (width, *x.layout.strides[:-1])
        ):
            return _as_convolution(build, node, x)
        weights = layers.packed_weights(build, node)
    x = build.with_dense_rows(build.reshaped(x, (x.layout.rows, x.layout.shape[-1])))
    epilogue, views = layers.epilogue_for(build, node, node.shape)
    return build.run(Linear(tiling, steps, x.layout, width, epilogue), *views, x, weights, overwritable=views[1:])


def _as_convolution(build: CpuBuilder, node: Node, x: View) -> View:
    """Run a linear layer as a 1x1 convolution, whose kernel converts and pads the rows as it gathers them."""
    shape = x.layout.shape
    image = build.with_dense_rows(build.reshaped(x, shape if len(shape) == 4 else (1, 1, x.layout.rows, shape[-1])))
    window = ops.Window(*map(ops.WindowAxis, image.layout.shape[1:3]))
    return layers.convolve(build, node, ops.Conv(window=window), image)


def _quantise_input(build: CpuBuilder, layer: Node) -> QuantisedInput:
    """Quantising is a step of its own, since it is too much work to repeat in each thread that reads these rows."""
    x = build.with_dense_rows(build.view(layer.inputs[0]))
    weights = layers.packed_weights(build, layer)
    quantised = _quantised_rows(build, x.layout.shape)
    kernel = NormQuantise(x.layout, build.planner.row_group(fixed(x.layout.shape[-1])), quantised=quantised.layout)
    build.run(kernel, UNUSED, quantised, x, UNUSED, UNUSED, weights, result_count=2)
    return QuantisedInput(quantised, weights)


def _quantised_rows(build: CpuBuilder, shape: Shape) -> View:
    """Allocate rows of int8 values, each followed by its float32 scale."""
    padded = (*shape[:-1], rotation.padded(fixed(shape[-1])))
    return allocate(Layout.spaced(build.isa.dots["int8"].left, padded, spare_bytes=4))


def find_prologues(graph: Graph) -> Iterator[Group]:
    """Find formulas that the fp32 linear layer after them can compute as it reads its input.

    Only a formula that combines an image with something smaller is taken, such as a squeeze-and-excite scaling.
    """
    for node in graph.nodes:
        if isinstance(node.op, ops.Formula) and node.rank == 4 and any(x.shape != node.shape for x in node.inputs):
            layer = graph.only_user(node)
            if layer is None or not isinstance(layer.op, ops.Linear) or node in layer.inputs[1:]:
                continue
            if layers.format_of(layer) == FORMATS["fp32"]:
                yield Group((node, layer), _linear_with_prologue)


def _linear_with_prologue(build: CpuBuilder, nodes: Sequence[Node]) -> View:
    prologue, layer = nodes
    assert isinstance(prologue.op, ops.Formula)
    tiling, steps = layers.tiling_for(build, layer)
    width = fixed(prologue.shape[-1])
    inputs = [build.broadcast(x, prologue.shape) for x in prologue.inputs]
    epilogue, views = layers.epilogue_for(build, layer, layer.shape)
    block = Layout.spaced(prologue.dtype, (tiling.block_rows, width))
    kernel = LinearOfFormula(tiling, steps, block, width, epilogue, prologue.op, tuple(x.layout for x in inputs))
    return build.run(kernel, *views, *inputs, layers.packed_weights(build, layer), overwritable=views[1:])


def matmul(build: CpuBuilder, node: Node, op: ops.MatMul) -> View:
    *batch, rows, columns = node.shape
    target = result = build.result(node)
    left, right = (build.view(x).broadcast((*batch, *x.shape[-2:])) for x in node.inputs)
    if at_most(columns, MAX_GEMV_ROWS) and not at_most(rows, build.isa.lanes):
        # The GEMV kernel wants few rows, and the transposed product has as many rows as this one has columns.
        target, left, right = map(_transposed, (result, right, left))
        rows, columns = columns, rows
    left = build.with_dense_rows(left)
    right = right if right.layout.strides[-2] == 1 else build.with_dense_rows(right)
    layouts = target.layout, left.layout, right.layout
    steps = left.layout.shape[-1]
    tiling = build.planner.product_tiling(build.planner.tile(FORMATS["fp32"], columns), columns, steps)
    has_more_to_fetch = not right.layout.has_dense_rows or product(batch) != 1
    tiled = MatMul(replace(tiling, streams_weights=has_more_to_fetch), steps, *layouts)
    build.run(Either.of(rows - MAX_GEMV_ROWS, Gemv(*layouts), tiled), target, left, right)
    return result


def _transposed(x: View) -> View:
    *batch, rows, columns = range(len(x.layout.shape))
    return x.transposed((*batch, columns, rows))


def softmax(build: CpuBuilder, node: Node, op: ops.Softmax | ops.LogSoftmax) -> View:
    result, x = build.result(node), build.with_dense_rows(build.view(node.inputs[0]))
    kernel = Softmax if isinstance(op, ops.Softmax) else LogSoftmax
    return build.run(kernel((result.layout, x.layout)), result, x, overwritable=[x])


def attention(build: CpuBuilder, node: Node, op: ops.Attention) -> View:
    """The result is stored token by token, so that merging the heads afterwards moves no data."""
    batch, heads, queries, width = node.shape
    keys = node.inputs[1].shape[2]
    merged = layers.product_result(build, node, (batch, queries, heads * width))
    result = build.reshaped(merged, (batch, queries, heads, width)).transposed((0, 2, 1, 3))
    query, key, value = (build.with_dense_rows(build.view(x)) for x in node.inputs[:3])
    masks = [build.broadcast(x, (batch, heads, queries, keys)) for x in node.inputs[3:]]
    layouts = result.layout, query.layout, key.layout, value.layout, tuple(mask.layout for mask in masks)
    kernel: Kernel = Attention(op, *layouts, build.planner.attention_tile(op.precision))
    if queries != keys:  # otherwise few queries mean few keys too, and the tiled kernel loses nothing
        kernel = Either.of(queries - MAX_GEMV_ROWS, GemvAttention(op, *layouts), kernel)
    return build.run(kernel, result, query, key, value, *masks)
