"""Roughly how long each product takes in each precision, which is enough to rank them for `auto`.

The constants are in cycles, and were taken on a Zen 5 core.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean

from palmtop.backends.cpu import support
from palmtop.backends.cpu.compiler import recipe
from palmtop.backends.cpu.formats import FORMATS, WINOGRAD
from palmtop.backends.cpu.kernels import packing
from palmtop.backends.cpu.kernels.winograd import WinogradTile
from palmtop.backends.cpu.lowering.squares import worthwhile_square
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.lowering.nodes import decompose_if_needed, matrix_shape
from palmtop.graph import Graph, Node, Sizes, dims, ops

CANDIDATES = ("fp32", "bf16", "int8")
"""fp16 and int4 save memory, not arithmetic."""

WEIGHT_BYTES_A_CYCLE = 10  # from beyond L2
ENCODING_CYCLES = {"fp32": (0, 0), "bf16": (1, 5), "int8": (7, 40)}
"""To make activations ready for the product: for each vector of them, and for each row."""

TRANSFORMS_SHARE = 0.1
"""Winograd's, of a direct convolution's time."""


def estimate(
    graph: Graph, runs: Sequence[Sizes], planner: Planner, limits: Mapping[str, float]
) -> dict[Node, dict[str, float]]:
    """`limits` are the operations a second of each precision that the processor has.

    A convolution that Winograd's method suits has that as one more precision.
    """
    estimates = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.WeightedLayer | ops.Attention) and decompose_if_needed(node) is None:
            precisions = dict.fromkeys(recipe(planner.isa, asked, node) for asked in CANDIDATES if asked in limits)
            estimates[node] = {
                precision: fmean(_seconds(node, precision, sizes, planner, limits) for sizes in runs)
                for precision in precisions
                if precision != "int8" or matrix_shape(node)[2] <= support.MAX_INT8_DEPTH
            }
            if square := worthwhile_square(node, planner):
                times = (_seconds(node, "fp32", sizes, planner, limits, square) for sizes in runs)
                estimates[node][WINOGRAD] = fmean(times)
    return estimates


def _seconds(
    node: Node,
    precision: str,
    sizes: Sizes,
    planner: Planner,
    limits: Mapping[str, float],
    square: WinogradTile | None = None,
) -> float:
    if isinstance(node.op, ops.Attention):
        return float(dims.evaluate(node.op.cost(node), sizes) / limits[precision])
    (groups, columns, width), lanes = matrix_shape(node), planner.isa.lanes
    cycle = 4 * lanes / limits["fp32"]  # a core starts two multiply-adds of a vector in each
    tile = planner.tile(FORMATS[precision], columns // groups)
    rows, encoded = dims.evaluate(node.size, sizes) // columns, packing.encoded_width(tile, width)
    arithmetic = 2 * rows * columns * encoded / limits[precision]
    weight_bytes = float(packing.layer_panels(tile, columns, width, groups).size)
    if square:
        arithmetic *= square.points / square.direct_multiplies + TRANSFORMS_SHARE
        weight_bytes *= square.points / (square.vertical.window.kernel_size * square.horizontal.window.kernel_size)
    a_vector, a_row = ENCODING_CYCLES[precision]
    encoding = rows * groups * (a_vector * encoded / lanes + a_row)
    return float(max(arithmetic, weight_bytes / WEIGHT_BYTES_A_CYCLE * cycle) + encoding * cycle)
