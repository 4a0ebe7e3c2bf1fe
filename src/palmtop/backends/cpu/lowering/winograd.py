"""Lowers a convolution by Winograd's method. Only the layers that `auto` gives that precision to use it."""

from dataclasses import replace

import numpy as np

from palmtop.backends.cpu.formats import WINOGRAD
from palmtop.backends.cpu.kernels.winograd import Winograd, WinogradTile
from palmtop.backends.cpu.lowering import layers
from palmtop.backends.cpu.lowering.builder import CpuBuilder
from palmtop.backends.cpu.planner import MAX_TRANSFORMED_WEIGHTS, Planner
from palmtop.backends.lowering.buffers import View
from palmtop.backends.lowering.nodes import is_depthwise, matrix_shape
from palmtop.backends.lowering.panels import Panels
from palmtop.graph import FLOAT32, Array, Constant, Node, ops
from palmtop.graph.dims import fixed


def worthwhile_tile(layer: Node, planner: Planner) -> WinogradTile | None:
    """Return the tile with which Winograd's method would beat direct convolution for this layer, if there is one."""
    if not isinstance(layer.op, ops.Conv) or layer.op.padding != 0 or layer.inputs[0].dtype != FLOAT32:
        return None
    if is_depthwise(layer):
        return None
    window = layer.op.window
    groups, columns, width = matrix_shape(_with_wider_groups(layer, planner))
    return planner.winograd_tile(window, width // window.kernel_size, columns // groups, layer.shape[0])


def chosen_tile(layer: Node, planner: Planner) -> WinogradTile | None:
    """Return the tile that this layer is computed in, or None if it was not given Winograd's method.

    The choice holds even where it does not pay, as on an export's other processors, so that reports stay true.
    """
    if not isinstance(layer.op, ops.Conv) or layer.op.precision != WINOGRAD:
        return None
    return worthwhile_tile(layer, planner) or WinogradTile.of(layer.op.window, max(MAX_TRANSFORMED_WEIGHTS))


def convolve(build: CpuBuilder, node: Node, image: View, tile: WinogradTile) -> View:
    wider = _with_wider_groups(node, build.planner)
    registers = layers.tile_for(build, wider)
    weight, bias = wider.inputs[1:3]
    groups, columns, _ = matrix_shape(wider)
    channels = fixed(weight.shape[3])
    panels = Panels(
        columns=columns // groups,
        width=registers.columns,
        header_rows=1,
        depth=tile.points * channels,
        dtype=FLOAT32,
        groups=groups,
    )
    filters = build.add_panels(panels, lambda: [panels.pack([bias.load()], tile.transform_filters(weight.load()))])
    epilogue, views = layers.epilogue_for(build, node, node.shape)
    tiling = build.planner.winograd_tiling(registers, channels, tile.points)
    kernel = Winograd(tiling, tile, groups, image.layout, epilogue)
    return build.run(kernel, *views, image, filters, overwritable=views[1:])


def _with_wider_groups(layer: Node, planner: Planner) -> Node:
    """Merge groups that would each fill only part of a vector, with weights of zero between them."""
    groups, columns, _ = matrix_shape(layer)
    groups_per_vector = max(planner.shared_lanes * groups // columns, 1)
    merged = max(count for count in range(1, groups_per_vector + 1) if groups % count == 0)
    if merged == 1 or not isinstance(layer.op, ops.Conv):
        return layer
    x, weight, *others = layer.inputs
    _, height, width, channels = map(fixed, weight.shape)

    def load() -> Array:
        wide = np.zeros((columns, height, width, merged, channels), weight.dtype)
        group_of_column = np.arange(columns) * groups // columns
        wide[np.arange(columns), :, :, group_of_column % merged] = weight.load()
        return wide.reshape(columns, height, width, -1)

    wider = Constant(load, weight.dtype, (columns, height, width, merged * channels))()
    return replace(layer, op=replace(layer.op, groups=groups // merged), inputs=(x, wider, *others))
