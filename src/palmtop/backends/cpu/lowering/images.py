"""Convolution and pooling."""

from dataclasses import replace

from palmtop.backends.cpu.formats import FORMATS
from palmtop.backends.cpu.kernels import direct, indirect
from palmtop.backends.cpu.kernels.direct_packed import PackedWindow
from palmtop.backends.cpu.kernels.direct_unpacked import UnpackedWindow
from palmtop.backends.cpu.kernels.epilogue import Epilogue
from palmtop.backends.cpu.kernels.stem import MAX_STEM_CHANNELS, StemConvolution
from palmtop.backends.cpu.lowering import layers, squares
from palmtop.backends.cpu.lowering.builder import UNUSED, CpuBuilder
from palmtop.backends.cpu.planner import Planner, usual_size
from palmtop.backends.lowering.buffers import View
from palmtop.backends.lowering.layout import Layout
from palmtop.backends.lowering.nodes import is_depthwise, matrix_shape
from palmtop.backends.lowering.panels import Panels
from palmtop.graph import FLOAT32, Constant, DType, Node, ops
from palmtop.graph.dims import at_most, fixed

SHORTEST_STRIP, LONGEST_STRIP = 16, 128  # pixels of results
SLIDING_BLOCK = 8, 512  # rows and columns of results
MAX_STRIP_LINES = 16  # their copying is unrolled
FEWEST_TAP_STEPS = 16  # for the loop over one tap's channels to be worth starting
PIXELS_FOR_A_CORNER = 10  # that make up for its slow tile, on Zen 5
MAX_SHUFFLED_VECTORS = 2  # of inputs, from which one instruction picks a vector


def convolution(build: CpuBuilder, node: Node, op: ops.Conv) -> View:
    bare, image = replace(op, epilogue=ops.Formula()), build.view(node.inputs[0])
    if square := squares.winograd_square(node, build.planner):
        return squares.convolve(build, node, build.with_dense_rows(image), square)
    in_fp32, (groups, columns, _) = layers.format_of(node) == FORMATS["fp32"], matrix_shape(node)
    in_planes = image.layout.strides[2] == 1 and fixed(image.layout.shape[3]) <= MAX_STEM_CHANNELS
    is_narrow = columns <= 2 * build.planner.shared_lanes  # too much so to repay gathering patches
    if in_fp32 and in_planes and groups == 1 and is_narrow:
        return _without_tiles(build, node, bare, image)
    image = build.with_dense_rows(image)
    if is_depthwise(node) or (in_fp32 and _has_narrow_groups(node, build.planner)):
        return _without_tiles(build, node, bare, image)
    if in_fp32 and _suits_strips(node, op):
        return _in_strips(build, node, op.window, image)
    if _suits_reading_in_place(build, node, op, image.layout):
        return _in_place(build, node, bare, image)
    return layers.convolve(build, node, bare, image)


def pool(build: CpuBuilder, node: Node, op: ops.Pool) -> View:
    result, image = build.result(node), build.with_dense_rows(build.view(node.inputs[0]))
    epilogue = Epilogue(ops.Formula(), (result.layout,))
    return build.run(_window_kernel(build.planner, op, image.layout, FLOAT32, epilogue), result, image, UNUSED)


def _has_narrow_groups(layer: Node, planner: Planner) -> bool:
    """Whether several groups fill a vector exactly, where a tile would leave most of it idle."""
    groups, columns, _ = matrix_shape(layer)
    in_a_vector, left_over = divmod(planner.shared_lanes, columns // groups)
    is_shallow = in_a_vector * fixed(layer.inputs[1].shape[3]) <= MAX_SHUFFLED_VECTORS * planner.shared_lanes
    return groups > 1 and in_a_vector > 1 and not left_over and is_shallow


def _without_tiles(build: CpuBuilder, node: Node, op: ops.Conv, image: View) -> View:
    lanes, (weight, bias), (_, channels, width) = build.isa.lanes, node.inputs[1:3], matrix_shape(node)
    panels = Panels(channels, lanes, 1, width, FLOAT32)  # which holds quantised taps exactly
    taps = build.add_panels(
        panels, lambda: [panels.pack([bias.load()], weight.load().reshape(channels, -1).astype(FLOAT32))]
    )
    epilogue, views = layers.epilogue_for(build, node, node.shape)
    kernel = _window_kernel(build.planner, op, image.layout, bias.dtype, epilogue)
    return build.run(kernel, *views, image, taps, overwritable=views[1:])


def _window_kernel(
    planner: Planner, op: ops.Conv | ops.Pool, image: Layout, total: DType, epilogue: Epilogue
) -> direct.WindowKernel:
    if _suits_sliding(planner, op, image):
        return UnpackedWindow(op, SLIDING_BLOCK, planner.isa.lanes, image, total, epilogue)
    return PackedWindow(op, planner.window_block(op.window), planner.isa.lanes, image, total, epilogue)


def _suits_sliding(planner: Planner, op: ops.Conv | ops.Pool, image: Layout) -> bool:
    """Pixels that crowd into a few sets of L1 are better copied."""
    is_plain = image.dtype == FLOAT32 and (isinstance(op, ops.Pool) or op.padding == 0)
    crowded = image.strides[2] * FLOAT32.itemsize % (2 * planner.conflict_stride) == 0
    return (
        is_plain
        and planner.isa.has_fast_masks
        and not crowded
        and op.window.horizontal.kernel_size <= direct.MAX_UNROLLED_TAPS
    )


def _suits_reading_in_place(build: CpuBuilder, layer: Node, op: ops.Conv, image: Layout) -> bool:
    """The tile must multiply the pixels as they are. Those that crowd into a few sets of L1 are better gathered."""
    tile, channels = layers.tile_for(build, layer), fixed(layer.inputs[1].shape[3])
    form, dot = tile.format, tile.dot
    is_plain = (
        not (form.scaled or form.compression or dot.partial) and dot.run == dot.values_per_word and op.padding == 0
    )
    in_words = image.dtype == dot.left and all(
        size % dot.values_per_word == 0 for size in (channels, *image.strides[:3])
    )
    crowded = image.strides[2] * image.dtype.itemsize % (2 * build.planner.conflict_stride) == 0
    (down, across), pixels = op.window, usual_size(op.window.vertical.output_size * op.window.horizontal.output_size)
    corners = (down.kernel_size - 1) * (across.kernel_size - 1)  # which can each be a tile of one pixel
    is_small = (
        max(down.kernel_size, across.kernel_size) <= indirect.MAX_TAPS and corners * PIXELS_FOR_A_CORNER <= pixels
    )
    return is_plain and in_words and is_small and not crowded and channels >= FEWEST_TAP_STEPS * dot.values_per_word


def _in_place(build: CpuBuilder, node: Node, op: ops.Conv, image: View) -> View:
    tiling, steps = layers.tiling_for(build, node)
    tiling = build.planner.indirect(tiling, op.window, steps // op.window.kernel_size)
    epilogue, views = layers.epilogue_for(build, node, node.shape)
    kernel = indirect.IndirectConvolution(tiling, steps, image.layout, matrix_shape(node)[2], epilogue, op)
    return build.run(kernel, *views, image, layers.packed_weights(build, node), overwritable=views[1:])


def _suits_strips(node: Node, op: ops.Conv) -> bool:
    """Patches must overlap, and a line of results must fill a few tiles."""
    across, is_plain = op.window.horizontal, op.groups == 1 and op.padding == 0
    overlap = (
        across.dilation == 1
        and across.kernel_size > across.stride
        and op.window.vertical.kernel_size <= MAX_STRIP_LINES
    )
    is_narrow = at_most(across.output_size, SHORTEST_STRIP - 1)
    return is_plain and overlap and not is_narrow and at_most(node.inputs[0].shape[3], MAX_STEM_CHANNELS)


def _in_strips(build: CpuBuilder, node: Node, window: ops.Window, image: View) -> View:
    (x, weight, *others), (tiling, steps) = node.inputs, layers.tiling_for(build, node)
    filters, down, across, colours = map(fixed, weight.shape)
    turned = Constant(lambda: weight.load().swapaxes(1, 2), weight.dtype, (filters, across, down, colours))()
    packed = layers.packed_weights(build, replace(node, inputs=(x, turned, *others)))
    epilogue, views = layers.epilogue_for(build, node, node.shape)
    kernel = StemConvolution(replace(tiling, block_rows=LONGEST_STRIP), steps, image.layout, steps, epilogue, window)
    return build.run(kernel, *views, image, packed, overwritable=views[1:])
