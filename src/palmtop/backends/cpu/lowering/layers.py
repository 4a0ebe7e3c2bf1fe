"""What linear and convolution layers share: their tiling, their packed weights and their result."""

from palmtop.backends.cpu import packing
from palmtop.backends.cpu.codegen import vector_math
from palmtop.backends.cpu.formats import QUANTISED, Format, format_named
from palmtop.backends.cpu.kernels.epilogue import Epilogue
from palmtop.backends.cpu.kernels.im2col import Im2colConvolution
from palmtop.backends.cpu.kernels.microkernel import RegisterTile, Tiling
from palmtop.backends.cpu.lang import BFLOAT16
from palmtop.backends.cpu.lowering.builder import PlanBuilder, temporary
from palmtop.backends.lowering.buffers import View
from palmtop.backends.lowering.layout import ALIGNMENT, Layout
from palmtop.backends.lowering.nodes import matrix_shape
from palmtop.graph import FLOAT32, Array, Node, Shape, ops
from palmtop.graph.dims import round_up


def format_of(product: Node) -> Format:
    assert isinstance(product.op, ops.WeightedLayer | ops.Attention)
    return format_named(product.op.precision) if product.inputs[0].dtype == FLOAT32 else QUANTISED


def rounds_its_input(product: Node) -> bool:
    return format_of(product).dot in ("bf16", "int8")


def tile_for(build: PlanBuilder, layer: Node) -> RegisterTile:
    groups, columns, _ = matrix_shape(layer)
    return build.planner.tile(format_of(layer), columns // groups)


def tiling_for(build: PlanBuilder, layer: Node) -> tuple[Tiling, int]:
    """With the steps in each sum."""
    tile, (_, columns, width) = tile_for(build, layer), matrix_shape(layer)
    steps = packing.encoded_width(tile, width) // tile.dot.values_per_word
    return build.planner.product(tile, columns, steps), steps


def packed_weights(build: PlanBuilder, layer: Node, norm: Node | None = None) -> View:
    tile, (groups, columns, width), (weight, bias) = tile_for(build, layer), matrix_shape(layer), layer.inputs[1:3]
    assert isinstance(layer.op, ops.WeightedLayer)
    calibration = layer.op.calibration

    def pack() -> list[Array]:
        gain_and_shift = (norm.inputs[1].load(), norm.inputs[2].load()) if norm else None
        return packing.pack_layer(tile, weight.load(), bias.load(), groups, gain_and_shift, calibration)

    return build.weights(packing.layer_panels(tile, columns, width, groups), pack)


def epilogue_for(build: PlanBuilder, layer: Node, shape: Shape) -> tuple[Epilogue, list[View]]:
    """With its operands, seen in `shape`."""
    assert isinstance(layer.op, ops.WeightedLayer)
    views = [product_result(build, layer, layer.shape), *(build.broadcast(x, layer.shape) for x in layer.inputs[3:])]
    views = [build.reshaped(view, shape) if shape != layer.shape else view for view in views]
    tolerance = vector_math.COARSE if rounds_its_input(layer) else vector_math.FINE
    return Epilogue(layer.op.epilogue, tuple(view.layout for view in views), tolerance), views


def convolve(build: PlanBuilder, layer: Node, op: ops.Conv, image: View) -> View:
    shape = (image.layout.shape[0], op.window.vertical.output_size, op.window.horizontal.output_size, layer.shape[-1])
    epilogue, views = epilogue_for(build, layer, shape)
    kernel = Im2colConvolution(*tiling_for(build, layer), image.layout, matrix_shape(layer)[2], epilogue, op)
    result = build.run(kernel, *views, image, packed_weights(build, layer), overwritable=views[1:])
    return build.reshaped(result, layer.shape)


def product_result(build: PlanBuilder, node: Node, shape: Shape) -> View:
    """A result that only other products read is bf16 if they would round it anyway, and its long rows are spaced.

    An image that is joined to others is written straight into its channels of the whole.
    """
    if node.rank == 4 and shape == node.shape and node not in build.graph.output_nodes:
        for user in build.graph.users[node]:
            if user.op == ops.Concat(3):
                return build.parts(user)[1][user.inputs.index(node)]
    readers = _reading_products(build, node)
    if readers is None or not isinstance(shape[-1], int):
        return build.result(node) if shape == node.shape else temporary(Layout.dense(node.dtype, shape))
    narrow = "bf16" in build.isa.dots and all(map(rounds_its_input, readers))
    dtype = BFLOAT16 if narrow else node.dtype
    line, is_image = ALIGNMENT // dtype.itemsize, len(shape) == 4 and all(x.inputs[0] is node for x in readers)
    if is_image and shape[-1] > line and shape[-1] % line:  # each pixel starts a line, so that no vector straddles two
        return temporary(Layout.dense(dtype, shape, round_up(shape[-1], line)))
    crowded = shape[-1] * dtype.itemsize % build.planner.crowding_stride == 0
    return temporary(Layout.spaced(dtype, shape) if crowded else Layout.dense(dtype, shape))


def _reading_products(build: PlanBuilder, node: Node) -> list[Node] | None:
    """The products that multiply this node's values, or None if anything else reads them."""
    readers, pending = [], [node]
    while pending:
        value = pending.pop()
        if value in build.graph.output_nodes:
            return None
        for user in build.graph.users[value]:
            if isinstance(user.op, ops.VIEWS):
                pending.append(user)
            elif isinstance(user.op, ops.WeightedLayer | ops.Attention) and value not in user.inputs[3:]:
                readers.append(user)
            else:
                return None
    return readers
