"""Convolution by Winograd's method, a square of results at a time, for the layers that `auto` gives it to."""

from dataclasses import replace

import numpy as np

from palmtop.backends.cpu.formats import WINOGRAD
from palmtop.backends.cpu.kernels.winograd import Winograd, WinogradTile
from palmtop.backends.cpu.lowering import layers
from palmtop.backends.cpu.lowering.builder import CpuBuilder
from palmtop.backends.cpu.planner import MAX_EVALUATED_WEIGHTS, Planner
from palmtop.backends.lowering.buffers import View
from palmtop.backends.lowering.nodes import is_depthwise, matrix_shape
from palmtop.backends.lowering.panels import Panels
from palmtop.graph import FLOAT32, Array, Constant, Node, ops
from palmtop.graph.dims import fixed


def worthwhile_square(layer: Node, planner: Planner) -> WinogradTile | None:
    """The squares in which Winograd's method would beat this layer's direct sums, if there are any."""
    if not isinstance(layer.op, ops.Conv) or layer.op.padding != 0 or layer.inputs[0].dtype != FLOAT32:
        return None
    if is_depthwise(layer):
        return None
    window, (groups, columns, width) = layer.op.window, matrix_shape(_with_wider_groups(layer, planner))
    return planner.winograd_square(window, width // window.kernel_size, columns // groups, layer.shape[0])


def winograd_square(layer: Node, planner: Planner) -> WinogradTile | None:
    """The squares in which this layer is computed, if it was given Winograd's method.

    The choice holds even where it does not pay, as on an export's other processors, so that reports stay true.
    """
    if not isinstance(layer.op, ops.Conv) or layer.op.precision != WINOGRAD:
        return None
    return worthwhile_square(layer, planner) or WinogradTile.of(layer.op.window, max(MAX_EVALUATED_WEIGHTS))


def convolve(build: CpuBuilder, node: Node, image: View, square: WinogradTile) -> View:
    wider = _with_wider_groups(node, build.planner)
    tile, (weight, bias), (groups, columns, _) = layers.tile_for(build, wider), wider.inputs[1:3], matrix_shape(wider)
    channels = fixed(weight.shape[3])
    panels = Panels(columns // groups, tile.columns, 1, square.points * channels, FLOAT32, groups=groups)
    filters = build.add_panels(panels, lambda: [panels.pack([bias.load()], square.transform_filters(weight.load()))])
    epilogue, views = layers.epilogue_for(build, node, node.shape)
    tiling = build.planner.winograd(tile, channels, square.points)
    kernel = Winograd(tiling, square, groups, image.layout, epilogue)
    return build.run(kernel, *views, image, filters, overwritable=views[1:])


def _with_wider_groups(layer: Node, planner: Planner) -> Node:
    """Groups that would each fill a part of a vector are joined, with weights of zero between them."""
    (groups, columns, _), (x, weight, *others) = matrix_shape(layer), layer.inputs
    joined = max(n for n in range(1, max(planner.shared_lanes * groups // columns, 1) + 1) if groups % n == 0)
    if joined == 1 or not isinstance(layer.op, ops.Conv):
        return layer
    _, down, across, channels = map(fixed, weight.shape)

    def load() -> Array:
        wide = np.zeros((columns, down, across, joined, channels), weight.dtype)
        wide[np.arange(columns), :, :, np.arange(columns) * groups // columns % joined] = weight.load()
        return wide.reshape(columns, down, across, -1)

    wider = Constant(load, weight.dtype, (columns, down, across, joined * channels))()
    return replace(layer, op=replace(layer.op, groups=groups // joined), inputs=(x, wider, *others))
