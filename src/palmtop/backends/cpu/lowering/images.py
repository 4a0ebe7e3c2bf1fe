"""Lowerings of convolution and pooling, and the rules that choose among the CPU's convolution kernels."""

from dataclasses import replace

from palmtop.backends.cpu.formats import FORMATS
from palmtop.backends.cpu.kernels import direct, indirect
from palmtop.backends.cpu.kernels.direct_packed import PackedWindow
from palmtop.backends.cpu.kernels.direct_unpacked import UnpackedWindow
from palmtop.backends.cpu.kernels.epilogue import Epilogue
from palmtop.backends.cpu.kernels.stem import MAX_STEM_CHANNELS, StemConvolution
from palmtop.backends.cpu.lowering import layers, winograd
from palmtop.backends.cpu.lowering.builder import UNUSED, CpuBuilder
from palmtop.backends.cpu.planner import Planner, usual_size
from palmtop.backends.lowering.buffers import View
from palmtop.backends.lowering.layout import Layout
from palmtop.backends.lowering.nodes import is_depthwise, matrix_shape
from palmtop.backends.lowering.panels import Panels
from palmtop.graph import FLOAT32, Array, Constant, DType, Node, ops
from palmtop.graph.dims import at_most, fixed

MIN_STEM_PIXELS = 16
"""The stem kernel needs a row of the result to be this long, so that it fills a few tiles."""
STEM_BLOCK_PIXELS = 128
"""The pixels of the result that the stem kernel computes from one strip of the image."""
MAX_STEM_KERNEL_HEIGHT = 16
"""The stem kernel's copying is unrolled over the rows of a window."""
UNPACKED_BLOCK = 8, 512
"""The rows and columns of the result in one task of `UnpackedWindow`."""
MIN_STEPS_PER_TAP = 16
"""Indirect convolution starts a loop over the channels for each tap, which must be this long to be worth starting."""
PIXELS_PER_CORNER = 10
"""In indirect convolution a corner pixel can be a slow tile of its own. So many others make up for one, on Zen 5."""
MAX_SHUFFLED_VECTORS = 2
"""One shuffle instruction picks its lanes from at most this many vectors."""


def convolution(build: CpuBuilder, node: Node, op: ops.Conv) -> View:
    """Try each specialised kernel in turn. The general one, im2col, takes any layer that suits none of them."""
    op = replace(op, epilogue=ops.Formula())  # a kernel is given its epilogue separately
    image = build.view(node.inputs[0])
    if winograd_tile := winograd.chosen_tile(node, build.planner):
        return winograd.convolve(build, node, build.with_dense_rows(image), winograd_tile)
    in_fp32 = layers.format_of(node) == FORMATS["fp32"]
    if in_fp32 and _suits_planes(node, image.layout, build.planner):
        return _direct(build, node, op, image)
    image = build.with_dense_rows(image)
    if is_depthwise(node) or (in_fp32 and _has_narrow_groups(node, build.planner)):
        return _direct(build, node, op, image)
    if in_fp32 and _suits_stem(node, op):
        return _stem(build, node, op.window, image)
    if _suits_indirect(build, node, op, image.layout):
        return _indirect(build, node, op, image)
    return layers.convolve(build, node, op, image)


def pool(build: CpuBuilder, node: Node, op: ops.Pool) -> View:
    result, image = build.result(node), build.with_dense_rows(build.view(node.inputs[0]))
    epilogue = Epilogue(ops.Formula(), (result.layout,))
    return build.run(_window_kernel(build.planner, op, image.layout, FLOAT32, epilogue), result, image, UNUSED)


def _suits_planes(layer: Node, image: Layout, planner: Planner) -> bool:
    """Whether to read an NCHW image where it lies, for a layer with too few filters to pay for gathering patches."""
    groups, columns, _ = matrix_shape(layer)
    is_planar = image.strides[2] == 1 and fixed(image.shape[3]) <= MAX_STEM_CHANNELS
    return is_planar and groups == 1 and columns <= 2 * planner.shared_lanes


def _has_narrow_groups(layer: Node, planner: Planner) -> bool:
    """Whether several groups fill a vector exactly. A matrix product for each would leave most lanes idle."""
    groups, columns, _ = matrix_shape(layer)
    groups_per_vector, left_over = divmod(planner.shared_lanes, columns // groups)
    inputs_per_vector = groups_per_vector * fixed(layer.inputs[1].shape[3])
    can_shuffle = inputs_per_vector <= MAX_SHUFFLED_VECTORS * planner.shared_lanes
    return groups > 1 and groups_per_vector > 1 and not left_over and can_shuffle


def _direct(build: CpuBuilder, node: Node, op: ops.Conv, image: View) -> View:
    weight, bias = node.inputs[1:3]
    _, channels, width = matrix_shape(node)
    # Quantised weights are stored in float32 too, which holds them exactly.
    panels = Panels(columns=channels, width=build.isa.lanes, header_rows=1, depth=width, dtype=FLOAT32)

    def pack() -> list[Array]:
        return [panels.pack([bias.load()], weight.load().reshape(channels, -1).astype(FLOAT32))]

    filters = build.add_panels(panels, pack)
    epilogue, views = layers.epilogue_for(build, node, node.shape)
    kernel = _window_kernel(build.planner, op, image.layout, bias.dtype, epilogue)
    return build.run(kernel, *views, image, filters, overwritable=views[1:])


def _window_kernel(
    planner: Planner, op: ops.Conv | ops.Pool, image: Layout, sum_dtype: DType, epilogue: Epilogue
) -> direct.WindowKernel:
    if _suits_unpacked(planner, op, image):
        return UnpackedWindow(op, UNPACKED_BLOCK, planner.isa.lanes, image, sum_dtype, epilogue)
    return PackedWindow(op, planner.window_block(op.window), planner.isa.lanes, image, sum_dtype, epilogue)


def _suits_unpacked(planner: Planner, op: ops.Conv | ops.Pool, image: Layout) -> bool:
    can_skip_padding = isinstance(op, ops.Pool) or op.padding == 0
    return (
        image.dtype == FLOAT32
        and can_skip_padding
        and planner.isa.has_fast_masks
        and not _pixels_conflict(image, planner)
        and op.window.horizontal.kernel_size <= direct.MAX_UNROLLED_TAPS
    )


def _pixels_conflict(image: Layout, planner: Planner) -> bool:
    """Whether neighbouring pixels fall in so few sets of L1 that they are better copied than read in place."""
    return image.strides[2] * image.dtype.itemsize % (2 * planner.conflict_stride) == 0


def _suits_indirect(build: CpuBuilder, layer: Node, op: ops.Conv, image: Layout) -> bool:
    """Indirect convolution reads the image in place, so the tile must be able to multiply the pixels as they are."""
    tile = layers.tile_for(build, layer)
    dot, per_word = tile.dot, tile.dot.values_per_word
    channels = fixed(layer.inputs[1].shape[3])
    is_plain_product = not (tile.format.scaled or tile.format.compression or dot.partial) and dot.run == per_word
    in_whole_words = image.dtype == dot.left and all(size % per_word == 0 for size in (channels, *image.strides[:3]))
    vertical, horizontal = op.window
    corners = (vertical.kernel_size - 1) * (horizontal.kernel_size - 1)
    return (
        is_plain_product
        and in_whole_words
        and op.padding == 0
        and max(vertical.kernel_size, horizontal.kernel_size) <= indirect.MAX_TAPS
        and corners * PIXELS_PER_CORNER <= usual_size(vertical.output_size * horizontal.output_size)
        and channels >= MIN_STEPS_PER_TAP * per_word
        and not _pixels_conflict(image, build.planner)
    )


def _indirect(build: CpuBuilder, node: Node, op: ops.Conv, image: View) -> View:
    tiling, steps = layers.tiling_for(build, node)
    tiling = build.planner.indirect_tiling(tiling, op.window, steps // op.window.kernel_size)
    epilogue, views = layers.epilogue_for(build, node, node.shape)
    kernel = indirect.IndirectConvolution(tiling, steps, image.layout, matrix_shape(node).width, epilogue, op)
    return build.run(kernel, *views, image, layers.packed_weights(build, node), overwritable=views[1:])


def _suits_stem(node: Node, op: ops.Conv) -> bool:
    """The stem kernel is for an image of few channels, in which neighbouring patches overlap."""
    vertical, horizontal = op.window
    patches_overlap = horizontal.dilation == 1 and horizontal.kernel_size > horizontal.stride
    return (
        op.groups == 1
        and op.padding == 0
        and patches_overlap
        and vertical.kernel_size <= MAX_STEM_KERNEL_HEIGHT
        and not at_most(horizontal.output_size, MIN_STEM_PIXELS - 1)
        and at_most(node.inputs[0].shape[3], MAX_STEM_CHANNELS)
    )


def _stem(build: CpuBuilder, node: Node, window: ops.Window, image: View) -> View:
    x, weight, *others = node.inputs
    tiling, steps = layers.tiling_for(build, node)
    filters, height, width, channels = map(fixed, weight.shape)
    # The kernel holds a patch column by column, so the weights must be in that order too.
    transposed = Constant(lambda: weight.load().swapaxes(1, 2), weight.dtype, (filters, width, height, channels))()
    packed = layers.packed_weights(build, replace(node, inputs=(x, transposed, *others)))
    epilogue, views = layers.epilogue_for(build, node, node.shape)
    tiling = replace(tiling, block_rows=STEM_BLOCK_PIXELS)
    kernel = StemConvolution(tiling, steps, image.layout, steps, epilogue, window)
    return build.run(kernel, *views, image, packed, overwritable=views[1:])
