"""Describes each CPU kernel's loop nest and its use of its operands, for `palmtop.plan` and `palmtop inspect`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from palmtop.backends.cpu.kernels import direct, strided
from palmtop.backends.cpu.kernels.attention import Attention
from palmtop.backends.cpu.kernels.direct_packed import PackedWindow
from palmtop.backends.cpu.kernels.gemm import Linear
from palmtop.backends.cpu.kernels.gemv import Gemv
from palmtop.backends.cpu.kernels.matmul import MatMul
from palmtop.backends.cpu.kernels.microkernel import Tiling
from palmtop.backends.cpu.kernels.norm_quantise import NormQuantise
from palmtop.backends.cpu.kernels.transpose import Transpose
from palmtop.backends.cpu.kernels.winograd import Winograd
from palmtop.backends.cpu.plan import CpuStep
from palmtop.backends.explanation import Pattern
from palmtop.backends.lowering import rotation
from palmtop.graph import Dim, Node, dims, ops


class OperandUse(NamedTuple):
    """What an operand's layout does not tell about how it is read. A field that is None follows from the layout."""

    reuse: Dim | None = None  # how many times each element is used
    shared_by: Dim = 1  # how many tasks read the same part
    pattern: Pattern | None = None
    streams: bool | None = None


class KernelSchedule(NamedTuple):
    """The fields are those of `OpPlan`, with sizes that may still be symbolic."""

    loops: Sequence[str]
    tile: Mapping[str, Dim]
    unroll: Mapping[str, int]
    uses: Mapping[str, OperandUse] = {}  # the step's last operands, in order, by the names that a report gives them
    prefetch_distance: Dim = 0
    layout: str = ""


def schedule_of(step: CpuStep, lanes: int) -> KernelSchedule:
    node, kernel = step.node, step.kernel
    one_vector = {"columns": lanes}
    match kernel:
        case Linear() | Winograd():
            return _layer(node, kernel)
        case MatMul():
            uses = {
                "left": OperandUse(reuse=node.shape[-1], shared_by=kernel.grid[-2]),
                "right": OperandUse(reuse=node.shape[-2], shared_by=kernel.grid[-3], pattern="strided"),
            }
            return _product(kernel.tiling, ("panel", "row block", "depth block"), uses)
        case Gemv():
            uses = {
                "left": OperandUse(reuse=node.shape[-1], shared_by=kernel.grid[-1]),
                "right": OperandUse(reuse=kernel.left.shape[-2]),
            }
            return KernelSchedule(("columns", "depth", "row"), {"columns": kernel.columns_per_task}, one_vector, uses)
        case Attention():
            return _attention(kernel)
        case direct.WindowKernel():
            return _window(node, kernel, lanes)
        case Transpose():
            square = {"rows": lanes, "columns": lanes}
            layout = "NCHW to NHWC" if isinstance(node.op, ops.Conv | ops.Pool) else "transposed"
            uses = {"input": OperandUse(pattern="strided")}
            return KernelSchedule(("rows", "columns"), square, square, uses, layout=layout)
        case NormQuantise():
            by_every_row = OperandUse(reuse=kernel.source.rows, shared_by=kernel.grid[0])
            uses = {"quantised": OperandUse(), "input": OperandUse()}
            uses |= dict.fromkeys(("gamma", "beta", "smoothing"), by_every_row)
            loops = ("row group", "stage", "row", "columns")
            return KernelSchedule(loops, {"rows": kernel.group}, {"columns": rotation.BLOCK}, uses)
        case strided.Gather():
            uses = {
                "table": OperandUse(pattern="gathered"),
                "indices": OperandUse(reuse=node.size // dims.maximum(node.inputs[1].size, 1), pattern="broadcast"),
            }
            return KernelSchedule(("row", "columns"), {"rows": kernel.rows_per_task}, one_vector, uses)
        case strided.StridedKernel():
            tile = {"rows": kernel.rows_per_task, "columns": kernel.columns_per_task}
            return KernelSchedule(("row", "columns"), tile, one_vector)
    return KernelSchedule(("columns",), {}, one_vector)


def _layer(node: Node, kernel: Linear | Winograd) -> KernelSchedule:
    if isinstance(node.op, ops.Conv):
        reuse = node.op.cost(node) // dims.maximum(2 * node.inputs[0].size, 1)
        input_use = OperandUse(reuse, shared_by=kernel.grid[-1], pattern="gathered")
    else:
        input_use = OperandUse(reuse=node.shape[-1], shared_by=kernel.grid[-1])
    rows = dims.product(node.shape[:-1])
    weights_use = OperandUse(reuse=rows, shared_by=kernel.grid[0], streams=kernel.tiling.streams_weights)
    outer_loops = ("row block", "panel", "point" if isinstance(kernel, Winograd) else "depth block")
    return _product(kernel.tiling, outer_loops, {"input": input_use, "weights": weights_use})


def _product(tiling: Tiling, outer_loops: Sequence[str], uses: Mapping[str, OperandUse]) -> KernelSchedule:
    tile = tiling.tile
    shape = {"rows": tile.rows, "columns": tile.columns}
    blocks = {"block_rows": tiling.block_rows, "block_depth": tiling.block_steps * tile.dot.values_per_word}
    block_bytes = 4 * tile.columns * tile.format.stored_words(tiling.block_steps)
    prefetch_distance = block_bytes if tiling.streams_weights else 0
    return KernelSchedule((*outer_loops, "row tile", "depth"), shape | blocks, shape, uses, prefetch_distance)


def _attention(kernel: Attention) -> KernelSchedule:
    by_every_query = OperandUse(reuse=kernel.query.shape[2], shared_by=kernel.grid[2], pattern="strided")
    by_every_key = OperandUse(reuse=kernel.key.shape[2], pattern="strided")
    uses = {"query": by_every_key, "key": by_every_query, "value": by_every_query}
    uses |= {f"mask {i + 1}" if i else "mask": OperandUse() for i in range(len(kernel.masks))}
    shape = {"keys": kernel.tile.rows, "queries": kernel.tile.columns}
    bytes_to_next_head = kernel.key.strides[1] * kernel.key.dtype.itemsize
    return KernelSchedule(("head", "query block", "key tile", "depth"), shape, shape, uses, bytes_to_next_head)


def _window(node: Node, kernel: direct.WindowKernel, lanes: int) -> KernelSchedule:
    reads = kernel.op.window.kernel_size * node.size
    uses = {
        "input": OperandUse(reuse=reads // dims.maximum(node.inputs[0].size, 1), pattern="strided"),
        "weights": OperandUse(reuse=dims.product(node.shape[:-1]), shared_by=dims.product(kernel.grid[:-1])),
    }
    rows, columns = kernel.block
    channels_last = f"NC{lanes}HW{lanes}" if isinstance(kernel, PackedWindow) else "NHWC"
    return KernelSchedule(
        loops=("block", "channel vector", "row", "columns", "tap"),
        tile={"rows": rows, "columns": columns, "channels": lanes},
        unroll={"columns": direct.TILE_PIXELS},
        uses=uses,
        layout="NCHW" if kernel.planes else channels_last,
    )
