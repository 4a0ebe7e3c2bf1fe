"""Estimates how long each product takes in each precision. `auto` needs only their ranking, so the model is rough.

The constants are in cycles, and were measured on a Zen 5 core.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean

from palmtop.backends.cpu import support
from palmtop.backends.cpu.compiler import recipe
from palmtop.backends.cpu.formats import FORMATS, WINOGRAD
from palmtop.backends.cpu.kernels import packing
from palmtop.backends.cpu.kernels.winograd import WinogradTile
from palmtop.backends.cpu.lowering.winograd import worthwhile_tile
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.lowering.nodes import decompose_if_needed, matrix_shape
from palmtop.graph import Graph, Node, Sizes, dims, ops

CANDIDATES = ("fp32", "bf16", "int8")
"""The precisions that can be faster. fp16 and int4 save memory, not arithmetic."""

WEIGHT_BYTES_PER_CYCLE = 10  # read from beyond L2
ENCODING_CYCLES = {"fp32": (0, 0), "bf16": (1, 5), "int8": (7, 40)}
"""The cycles that converting the activations takes: for each vector of them, and for each row."""

TRANSFORMS_SHARE = 0.1
"""The time of Winograd's transforms, as a share of a direct convolution's."""


def estimate(
    graph: Graph, runs: Sequence[Sizes], planner: Planner, limits: Mapping[str, float]
) -> dict[Node, dict[str, float]]:
    """Return each product's mean seconds over `runs`, in each precision that it could be given.

    `limits` has the processor's peak operations a second in each precision. Winograd's method counts as one more
    precision, for the convolutions that it suits.
    """
    estimates = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.WeightedLayer | ops.Attention) and decompose_if_needed(node) is None:
            precisions = dict.fromkeys(recipe(planner.isa, asked, node) for asked in CANDIDATES if asked in limits)
            estimates[node] = {
                precision: fmean(_seconds(node, precision, sizes, planner, limits) for sizes in runs)
                for precision in precisions
                if precision != "int8" or matrix_shape(node).width <= support.MAX_INT8_DEPTH
            }
            if winograd := worthwhile_tile(node, planner):
                times = (_seconds(node, "fp32", sizes, planner, limits, winograd) for sizes in runs)
                estimates[node][WINOGRAD] = fmean(times)
    return estimates


def _seconds(
    node: Node,
    precision: str,
    sizes: Sizes,
    planner: Planner,
    limits: Mapping[str, float],
    winograd: WinogradTile | None = None,
) -> float:
    if isinstance(node.op, ops.Attention):
        return float(dims.evaluate(node.op.cost(node), sizes) / limits[precision])
    groups, columns, width = matrix_shape(node)
    lanes = planner.isa.lanes
    cycle = 4 * lanes / limits["fp32"]  # in seconds; a core starts two vector multiply-adds in each
    tile = planner.tile(FORMATS[precision], columns // groups)
    rows = dims.evaluate(node.size, sizes) // columns
    encoded = packing.encoded_width(tile, width)
    arithmetic = 2 * rows * columns * encoded / limits[precision]
    weight_bytes = float(packing.layer_panels(tile, columns, width, groups).size)
    if winograd:
        arithmetic *= winograd.points / winograd.direct_multiplies + TRANSFORMS_SHARE
        weight_bytes *= winograd.points / (
            winograd.vertical.window.kernel_size * winograd.horizontal.window.kernel_size
        )
    per_vector, per_row = ENCODING_CYCLES[precision]
    encoding = rows * groups * (per_vector * encoded / lanes + per_row)
    return float(max(arithmetic, weight_bytes / WEIGHT_BYTES_PER_CYCLE * cycle) + encoding * cycle)
