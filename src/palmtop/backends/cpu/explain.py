"""The planner's choices for a model, read back from the kernels that it would generate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from palmtop import hardware, importers
from palmtop.backends.cpu.compiler import prepare
from palmtop.backends.cpu.host import host_isa
from palmtop.backends.cpu.kernels import (
    attention,
    depth_first,
    direct,
    direct_packed,
    gemm,
    gemv,
    matmul,
    norm_quantise,
    strided,
    transpose,
    winograd,
)
from palmtop.backends.cpu.kernels.base import THREADS, Either
from palmtop.backends.cpu.kernels.microkernel import Tiling
from palmtop.backends.cpu.layer_table import describe
from palmtop.backends.cpu.lowering import lower
from palmtop.backends.cpu.lowering.builder import UNUSED
from palmtop.backends.cpu.plan import CpuStep
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.explanation import Access, Explanation, OpPlan, Pattern
from palmtop.backends.lowering import rotation
from palmtop.backends.lowering.layout import Layout
from palmtop.backends.settings import Settings, check_settings
from palmtop.backends.signature import Signature
from palmtop.errors import SettingsError
from palmtop.graph import Dim, Graph, Sizes, dims, ops
from palmtop.passes import optimize

DEFAULT_LENGTH = 128


def plan(
    model: importers.ModelSource = "bert-base",
    *,
    caches: str | hardware.Caches | None = None,
    precision: str = "fp32",
    threads: int | None = None,
    sizes: Sizes | None = None,
) -> list[OpPlan]:
    """How each step of a model would use the caches: this machine's, a named profile's or any given. Nothing runs.

    `sizes` gives symbolic dimensions their values. Those left out are 1 for a batch and 128 for any other.
    """
    settings, hierarchy = check_settings(precision=precision, threads=threads), _caches(caches)
    if precision == "auto":
        raise SettingsError("auto has to run the model, and a plan runs nothing. Name a fixed precision.")
    graph = optimize(importers.load(model).graph)
    limits = Signature.of(graph).limits
    values = {
        name: min(max(least, DEFAULT_LENGTH), most or 2**62) if least else 1 for name, (least, most) in limits.items()
    }
    for name, size in (sizes or {}).items():
        if name not in limits:
            raise SettingsError(f"The model has no size called {name!r}. It has: {', '.join(limits) or 'none'}.")
        least, most = limits[name]
        if not isinstance(size, int) or not least <= size <= (most or size):
            raise SettingsError(
                f"{name} must be a whole number from {least}{f' to {most}' if most else ' up'}, not {size!r}."
            )
    return explain(graph, settings, {**values, **(sizes or {})}, hierarchy).steps


def explain(graph: Graph, settings: Settings, sizes: Sizes, caches: hardware.Caches) -> Explanation:
    planner, values = Planner(host_isa(), caches), {**sizes, str(THREADS): settings.threads}
    lowered = lower(prepare(graph, settings, planner.isa), planner)
    steps = [plan for step in lowered.steps for plan in _explain_all(step, planner, values)]
    return Explanation(describe(lowered, planner).at(sizes, settings.threads), steps)


def _explain_all(step: CpuStep, planner: Planner, sizes: Sizes) -> Iterator[OpPlan]:
    """Layers that run band by band are each shown as they run on one band."""
    if isinstance(either := step.kernel, Either):
        step = replace(step, kernel=either.second if dims.evaluate(either.excess, sizes) > 0 else either.first)
    if not isinstance(step.kernel, depth_first.DepthFirst):
        yield _explain(step, planner, sizes)
        return
    band = {**sizes, **{name: dims.evaluate(size, sizes) for name, size in step.kernel.max_sizes.items()}}
    for inner in step.body:
        plan = _explain(inner, planner, band)
        tile = {**plan.tile, "band_rows": dims.evaluate(inner.node.shape[1], band)}
        yield replace(
            plan,
            tasks=dims.evaluate(dims.product(step.kernel.grid), sizes),
            loops=("image band", *plan.loops),
            tile=tile,
        )


def _caches(caches: str | hardware.Caches | None) -> hardware.Caches:
    if isinstance(caches, hardware.Caches) and min(caches.l1, caches.l2, caches.line, caches.l1_ways) > 0:
        return caches
    if caches is not None and caches not in hardware.CACHE_PROFILES:
        names = ", ".join(hardware.CACHE_PROFILES)
        raise SettingsError(f"caches is {caches!r}. Give palmtop.Caches with positive sizes, or one of: {names}.")
    return hardware.CACHE_PROFILES[caches] if isinstance(caches, str) else hardware.host().caches


class _Use(NamedTuple):
    """What the layout alone does not tell about an operand."""

    reuse: Dim | None = None
    shared_by: Dim = 1  # tasks that read the same part
    pattern: Pattern | None = None
    streams: bool | None = None


class _Schedule(NamedTuple):
    loops: Sequence[str]
    tile: Mapping[str, Dim]
    unroll: Mapping[str, int]
    uses: Mapping[str, _Use] = {}  # by role, for the last operands
    prefetch_distance: Dim = 0
    layout: str = ""


def _explain(step: CpuStep, planner: Planner, sizes: Sizes) -> OpPlan:
    def value(dim: Dim) -> int:
        return int(dims.evaluate(dim, sizes))

    schedule, tasks = _schedule(step, planner.isa.lanes), value(dims.product(step.kernel.grid))
    plain = len(step.operands) - len(schedule.uses)
    roles = ["result", *(f"operand {i}" for i in range(1, plain))][:plain] + list(schedule.uses)
    operands = {}
    for role, view in zip(roles, step.operands, strict=True):
        if view is not UNUSED:
            use, layout = schedule.uses.get(role, _Use()), view.layout
            distinct = value(
                dims.product(dim for dim, stride in zip(layout.shape, layout.strides, strict=True) if stride != 0)
            )
            size = (
                distinct * layout.dtype.itemsize
                if layout.shape
                else max(value(view.buffer.size), layout.dtype.itemsize)
            )
            repeats = value(dims.product(layout.shape)) // max(distinct, 1)
            operands[role] = Access(
                size,
                use.pattern or _pattern(layout, repeats),
                repeats if use.reuse is None else value(use.reuse),
                min(-(-size * repeats * value(use.shared_by) // max(tasks, 1)), size),
                size > planner.caches.l2 if use.streams is None else use.streams,
            )
    return OpPlan(
        step.node.name,
        step.node.op.kind,
        type(step.kernel).__name__,
        schedule.layout
        or ("NHWC" if isinstance(step.node.op, ops.WeightedLayer) and step.node.rank == 4 else "row-major"),
        tasks,
        {name: value(size) for name, size in schedule.tile.items()},
        schedule.loops,
        schedule.unroll,
        value(schedule.prefetch_distance),
        value(step.kernel.scratch_bytes),
        operands,
    )


def _pattern(layout: Layout, repeats: int) -> Pattern:
    return "broadcast" if repeats > 1 else "sequential" if not layout.shape or layout.has_dense_rows else "strided"


def _schedule(step: CpuStep, lanes: int) -> _Schedule:
    node = step.node
    match step.kernel:
        case gemm.Linear(tiling) | winograd.Winograd(tiling) as kernel:
            pixels, columns = dims.product(node.shape[:-1]), node.shape[-1]
            window = node.op.window if isinstance(node.op, ops.Conv) else None
            reuse = node.op.cost(node) // dims.maximum(2 * node.inputs[0].size, 1) if window else columns
            uses = {
                "input": _Use(reuse, kernel.grid[-1], "gathered" if window else None),
                "weights": _Use(pixels, kernel.grid[0], streams=tiling.streams_weights),
            }
            return _product_schedule(tiling, "point" if isinstance(kernel, winograd.Winograd) else "depth block", uses)
        case matmul.MatMul(tiling) as kernel:
            uses = {
                "left": _Use(node.shape[-1], kernel.grid[-2]),
                "right": _Use(node.shape[-2], kernel.grid[-3], "strided"),
            }
            schedule = _product_schedule(tiling, "depth block", uses)
            return schedule._replace(loops=("panel", "row block", *schedule.loops[2:]))
        case gemv.Gemv() as kernel:
            uses = {"left": _Use(node.shape[-1], kernel.grid[-1]), "right": _Use(kernel.left.shape[-2])}
            return _Schedule(
                ("columns", "depth", "row"), {"columns": kernel.columns_per_task}, {"columns": lanes}, uses
            )
        case attention.Attention(tile=tile) as kernel:
            queries, keys = (_Use(x.shape[2], kernel.grid[2], "strided") for x in (kernel.query, kernel.key))
            uses = {"query": keys._replace(shared_by=1), "key": queries, "value": queries}
            uses |= {f"mask {i + 1}" if i else "mask": _Use() for i in range(len(kernel.masks))}
            shape = {"keys": tile.rows, "queries": tile.columns}
            next_head = kernel.key.strides[1] * kernel.key.dtype.itemsize
            return _Schedule(("head", "query block", "key tile", "depth"), shape, shape, uses, next_head)
        case direct.WindowKernel(op, block) as kernel:
            uses = {
                "input": _Use(
                    op.window.kernel_size * node.size // dims.maximum(node.inputs[0].size, 1), pattern="strided"
                )
            }
            uses["weights"] = _Use(dims.product(node.shape[:-1]), dims.product(kernel.grid[:-1]))
            tile_sizes = {"rows": block[0], "columns": block[1], "channels": lanes}
            loops = ("block", "channel vector", "row", "columns", "tap")
            packed = f"NC{lanes}HW{lanes}" if isinstance(kernel, direct_packed.PackedWindow) else "NHWC"
            layout = "NCHW" if kernel.planes else packed
            return _Schedule(loops, tile_sizes, {"columns": direct.TILE_PIXELS}, uses, layout=layout)
        case transpose.Transpose() as kernel:
            square = {"rows": lanes, "columns": lanes}
            turn = "NCHW to NHWC" if isinstance(node.op, ops.Conv | ops.Pool) else "transposed"
            return _Schedule(("rows", "columns"), square, square, {"input": _Use(pattern="strided")}, layout=turn)
        case norm_quantise.NormQuantise(group=group) as kernel:
            uses = {"quantised": _Use(), "input": _Use()} | dict.fromkeys(
                ("gain", "shift", "balance"), _Use(kernel.source.rows, kernel.grid[0])
            )
            return _Schedule(
                ("row group", "stage", "row", "columns"), {"rows": group}, {"columns": rotation.BLOCK}, uses
            )
        case strided.Gather() as kernel:
            uses = {
                "table": _Use(pattern="gathered"),
                "indices": _Use(node.size // dims.maximum(node.inputs[1].size, 1), pattern="broadcast"),
            }
            return _Schedule(("row", "columns"), {"rows": kernel.rows_per_task}, {"columns": lanes}, uses)
        case strided.StridedKernel() as kernel:
            return _Schedule(
                ("row", "columns"),
                {"rows": kernel.rows_per_task, "columns": kernel.columns_per_task},
                {"columns": lanes},
            )
    return _Schedule(("columns",), {}, {"columns": lanes})


def _product_schedule(tiling: Tiling, middle: str, uses: Mapping[str, _Use]) -> _Schedule:
    tile = tiling.tile
    shape = {"rows": tile.rows, "columns": tile.columns}
    blocks = {"block_rows": tiling.block_rows, "block_depth": tiling.block_steps * tile.dot.values_per_word}
    distance = 4 * tile.columns * tile.format.stored_words(tiling.block_steps) * tiling.streams_weights
    return _Schedule(("row block", "panel", middle, "row tile", "depth"), shape | blocks, shape, uses, distance)
