"""What the lowerings of linear and convolution layers share: their tiling, their packed weights and their result."""

from palmtop.backends.cpu.formats import QUANTISED, Format, format_named
from palmtop.backends.cpu.kernels import packing, vector_math
from palmtop.backends.cpu.kernels.epilogue import Epilogue
from palmtop.backends.cpu.kernels.im2col import Im2colConvolution
from palmtop.backends.cpu.kernels.microkernel import RegisterTile, Tiling
from palmtop.backends.cpu.lang import BFLOAT16
from palmtop.backends.cpu.lowering.builder import CpuBuilder, allocate
from palmtop.backends.lowering.buffers import View
from palmtop.backends.lowering.layout import ALIGNMENT, Layout
from palmtop.backends.lowering.nodes import matrix_shape
from palmtop.graph import FLOAT32, Array, Graph, Node, Shape, ops
from palmtop.graph.dims import round_up


def format_of(product: Node) -> Format:
    assert isinstance(product.op, ops.WeightedLayer | ops.Attention)
    return format_named(product.op.precision) if product.inputs[0].dtype == FLOAT32 else QUANTISED


def rounds_its_input(product: Node) -> bool:
    return format_of(product).dot in ("bf16", "int8")


def tile_for(build: CpuBuilder, layer: Node) -> RegisterTile:
    groups, columns, _ = matrix_shape(layer)
    return build.planner.tile(format_of(layer), columns // groups)


def tiling_for(build: CpuBuilder, layer: Node) -> tuple[Tiling, int]:
    """Return the layer's tiling, and the number of dot-product steps that each of its sums takes."""
    tile = tile_for(build, layer)
    _, columns, width = matrix_shape(layer)
    steps = packing.encoded_width(tile, width) // tile.dot.values_per_word
    return build.planner.product_tiling(tile, columns, steps), steps


def packed_weights(build: CpuBuilder, layer: Node, norm: Node | None = None) -> View:
    """Add a layer's weights and bias to the plan. The gamma and beta of `norm`, a LayerNorm, are folded into them."""
    assert isinstance(layer.op, ops.WeightedLayer)
    tile = tile_for(build, layer)
    groups, columns, width = matrix_shape(layer)
    weight, bias = layer.inputs[1:3]
    calibration = layer.op.calibration

    def pack() -> list[Array]:
        gamma_and_beta = (norm.inputs[1].load(), norm.inputs[2].load()) if norm else None
        return packing.pack_layer(tile, weight.load(), bias.load(), groups, gamma_and_beta, calibration)

    return build.add_panels(packing.layer_panels(tile, columns, width, groups), pack)


def epilogue_for(build: CpuBuilder, layer: Node, shape: Shape) -> tuple[Epilogue, list[View]]:
    """Return the layer's epilogue and its operands, reshaped to `shape`: the result, and then any further inputs."""
    assert isinstance(layer.op, ops.WeightedLayer)
    views = [product_result(build, layer, layer.shape), *(build.broadcast(x, layer.shape) for x in layer.inputs[3:])]
    if shape != layer.shape:
        views = [build.reshaped(view, shape) for view in views]
    tolerance = vector_math.COARSE if rounds_its_input(layer) else vector_math.FINE
    return Epilogue(layer.op.epilogue, tuple(view.layout for view in views), tolerance), views


def convolve(build: CpuBuilder, layer: Node, op: ops.Conv, image: View) -> View:
    """Lower a layer to the general convolution kernel, which gathers patches of the image and multiplies them."""
    shape = (image.layout.shape[0], op.window.vertical.output_size, op.window.horizontal.output_size, layer.shape[-1])
    epilogue, views = epilogue_for(build, layer, shape)
    tiling, steps = tiling_for(build, layer)
    kernel = Im2colConvolution(tiling, steps, image.layout, matrix_shape(layer).width, epilogue, op)
    result = build.run(kernel, *views, image, packed_weights(build, layer), overwritable=views[1:])
    return build.reshaped(result, layer.shape)


def product_result(build: CpuBuilder, node: Node, shape: Shape) -> View:
    """Choose where a layer or an attention writes its result, and in which type and layout.

    An image that a Concat joins to others goes straight into its channels of the whole. A result that only other
    products read is laid out to suit them: in bf16 if they would round it anyway, and with its rows padded.
    """
    if node.rank == 4 and shape == node.shape and (part := build.concat_part(node, axis=3)):
        return part
    readers = _reading_products(build.graph, node)
    channels = shape[-1]
    if readers is None or not isinstance(channels, int):
        return build.result(node) if shape == node.shape else build.temporary(node.dtype, shape)
    dtype = BFLOAT16 if "bf16" in build.isa.dots and all(map(rounds_its_input, readers)) else node.dtype
    per_line = ALIGNMENT // dtype.itemsize
    is_image = len(shape) == 4 and all(reader.inputs[0] is node for reader in readers)
    if is_image and channels > per_line and channels % per_line:
        # Each pixel starts a cache line, so that no vector straddles two.
        return allocate(Layout.dense(dtype, shape, round_up(channels, per_line)))
    rows_conflict = channels * dtype.itemsize % build.planner.conflict_stride == 0
    return allocate(Layout.spaced(dtype, shape) if rows_conflict else Layout.dense(dtype, shape))


def _reading_products(graph: Graph, node: Node) -> list[Node] | None:
    """Return the products that multiply this node's values, or None if anything else reads them."""
    readers, pending = [], [node]
    while pending:
        value = pending.pop()
        if value in graph.output_nodes:
            return None
        for user in graph.users[value]:
            if isinstance(user.op, ops.VIEWS):
                pending.append(user)
            elif isinstance(user.op, ops.WeightedLayer | ops.Attention) and value not in user.inputs[3:]:
                readers.append(user)
            else:
                return None
    return readers
