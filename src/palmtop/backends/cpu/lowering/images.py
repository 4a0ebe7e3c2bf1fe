"""Convolution and pooling."""

from dataclasses import replace

from palmtop.backends.cpu.formats import FORMATS
from palmtop.backends.cpu.kernels import windows, winograd
from palmtop.backends.cpu.kernels.epilogue import Epilogue
from palmtop.backends.cpu.kernels.sliding import Sliding
from palmtop.backends.cpu.kernels.strips import MOST_COLOURS, Strips
from palmtop.backends.cpu.lowering import layers
from palmtop.backends.cpu.lowering.builder import UNUSED, PlanBuilder
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.lowering.buffers import View
from palmtop.backends.lowering.nodes import is_depthwise, matrix_shape
from palmtop.backends.lowering.panels import Panels
from palmtop.graph import FLOAT32, Constant, Node, ops
from palmtop.graph.dims import at_most, fixed

SHORTEST_STRIP, LONGEST_STRIP = 16, 128  # pixels of results
MOST_STRIP_LINES = 16  # their copying is unrolled


def convolution(build: PlanBuilder, node: Node, op: ops.Conv) -> View:
    bare, image = replace(op, epilogue=ops.Formula()), build.view(node.inputs[0])
    in_fp32, (groups, columns, _) = layers.format_of(node) == FORMATS["fp32"], matrix_shape(node)
    in_planes = image.layout.strides[2] == 1 and fixed(image.layout.shape[3]) <= MOST_COLOURS
    if (
        in_fp32 and in_planes and groups == 1 and columns <= build.planner.fewest_tiled_columns
    ):  # too narrow to repay gathering patches
        return _without_tiles(build, node, bare, image)
    image = build.with_dense_rows(image)
    if is_depthwise(node):
        return _without_tiles(build, node, bare, image)
    if in_fp32 and (side := winograd_side(node, build.planner)):
        return _winograd(build, node, op.window, image, side)
    if in_fp32 and _suits_strips(node, op):
        return _in_strips(build, node, op.window, image)
    return layers.convolve(build, node, bare, image)


def pool(build: PlanBuilder, node: Node, op: ops.Pool) -> View:
    result, image = build.result(node), build.with_dense_rows(build.view(node.inputs[0]))
    epilogue = Epilogue(ops.Formula(), (result.layout,))
    kernel = windows.Windows(
        op, build.planner.window_block(op.window), build.isa.lanes, image.layout, FLOAT32, epilogue
    )
    return build.run(kernel, result, image, UNUSED)


def winograd_side(layer: Node, planner: Planner) -> int | None:
    """The side of the squares in which this layer is computed when it is in fp32, if it uses Winograd's method."""
    op, (groups, columns, width) = layer.op, matrix_shape(layer)
    if not isinstance(op, ops.Conv) or groups != 1 or op.padding != 0:
        return None
    plain_3x3 = all((slide.taps, slide.stride, slide.dilation) == (3, 1, 1) for slide in op.window)
    return planner.winograd_size(width // 9, columns) if plain_3x3 else None


def _without_tiles(build: PlanBuilder, node: Node, op: ops.Conv, image: View) -> View:
    lanes, (weight, bias), (_, channels, width) = build.isa.lanes, node.inputs[1:3], matrix_shape(node)
    panels = Panels(channels, lanes, 1, width, FLOAT32)  # which holds quantised taps exactly
    taps = build.weights(
        panels, lambda: [panels.pack([bias.load()], weight.load().reshape(channels, -1).astype(FLOAT32))]
    )
    epilogue, views = layers.epilogue_for(build, node, node.shape)
    if _suits_sliding(build, node, op, image):
        return build.run(Sliding(op.window, image.layout, epilogue), *views, image, taps, overwritable=views[1:])
    kernel = windows.Windows(op, build.planner.window_block(op.window), lanes, image.layout, bias.dtype, epilogue)
    return build.run(kernel, *views, image, taps, overwritable=views[1:])


def _suits_sliding(build: PlanBuilder, node: Node, op: ops.Conv, image: View) -> bool:
    """The window must fit the registers, a row must repay loading it, and pixels must not crowd into a few sets."""
    isa, across, layout = build.isa, op.window.across, image.layout
    is_plain = is_depthwise(node) and layout.dtype == FLOAT32 and op.padding == 0 and across.dilation == 1
    fits = isa.masks and not isa.in_order and 3 * op.window.taps <= isa.registers
    crowded = 8 * layout.strides[2] % build.planner.crowding_stride == 0
    return is_plain and fits and layout.has_dense_rows and not crowded and not at_most(across.places, SHORTEST_STRIP)


def _suits_strips(node: Node, op: ops.Conv) -> bool:
    """Patches must overlap, and a line of results must fill a few tiles."""
    across, is_plain = op.window.across, op.groups == 1 and op.padding == 0
    overlap = across.dilation == 1 and across.taps > across.stride and op.window.down.taps <= MOST_STRIP_LINES
    is_narrow = at_most(across.places, SHORTEST_STRIP - 1)
    return is_plain and overlap and not is_narrow and at_most(node.inputs[0].shape[3], MOST_COLOURS)


def _in_strips(build: PlanBuilder, node: Node, window: ops.Window, image: View) -> View:
    (x, weight, *others), (tiling, steps) = node.inputs, layers.tiling_for(build, node)
    filters, down, across, colours = map(fixed, weight.shape)
    turned = Constant(lambda: weight.load().swapaxes(1, 2), weight.dtype, (filters, across, down, colours))()
    packed = layers.packed_weights(build, replace(node, inputs=(x, turned, *others)))
    epilogue, views = layers.epilogue_for(build, node, node.shape)
    kernel = Strips(replace(tiling, block_rows=LONGEST_STRIP), steps, image.layout, steps, epilogue, window)
    return build.run(kernel, *views, image, packed, overwritable=views[1:])


def _winograd(build: PlanBuilder, node: Node, window: ops.Window, image: View, side: int) -> View:
    tile, (weight, bias), (_, columns, width) = (
        layers.tile_for(build, node),
        node.inputs[1:3],
        matrix_shape(node),
    )
    channels, points = width // 9, (side + 2) ** 2
    panels = Panels(columns, tile.columns, 1, points * channels, FLOAT32)
    filters = build.weights(
        panels, lambda: [panels.pack([bias.load()], winograd.evaluate_filters(side, weight.load()))]
    )
    epilogue, views = layers.epilogue_for(build, node, node.shape)
    kernel = winograd.Winograd(build.planner.winograd(tile, channels, points), side, window, image.layout, epilogue)
    return build.run(kernel, *views, image, filters, overwritable=views[1:])
