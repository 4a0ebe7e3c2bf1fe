"""Reports how the CPU backend would tile each step of a model, without generating or running any code."""

from collections.abc import Iterator
from dataclasses import replace

from palmtop import hardware, importers
from palmtop.backends.cpu.compiler import prepare
from palmtop.backends.cpu.host import host_isa
from palmtop.backends.cpu.kernels.base import THREADS, Either
from palmtop.backends.cpu.kernels.depth_first import DepthFirst
from palmtop.backends.cpu.layer_table import describe
from palmtop.backends.cpu.lowering import lower
from palmtop.backends.cpu.lowering.builder import UNUSED
from palmtop.backends.cpu.plan import CpuStep
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.cpu.schedules import OperandUse, schedule_of
from palmtop.backends.explanation import Access, Explanation, OpPlan, Pattern
from palmtop.backends.lowering.buffers import Storage, View
from palmtop.backends.lowering.layout import Layout
from palmtop.backends.settings import Settings, check_settings
from palmtop.backends.signature import Signature
from palmtop.errors import SettingsError
from palmtop.graph import Dim, Graph, Sizes, dims, ops
from palmtop.passes import optimize

DEFAULT_LENGTH = 128
"""The value of a symbolic size that the caller leaves out, unless it is a batch."""


def plan(
    model: importers.ModelSource = "bert-base",
    *,
    caches: str | hardware.Caches | None = None,
    precision: str = "fp32",
    threads: int | None = None,
    sizes: Sizes | None = None,
) -> list[OpPlan]:
    """Return how each step of a model would use the caches. Nothing is run.

    `caches` is the name of a profile or a `Caches`, and by default this machine's.
    `sizes` gives symbolic dimensions their values. Those left out are 1 for a batch and 128 for any other.
    """
    settings, hierarchy = check_settings(precision=precision, threads=threads), _caches(caches)
    if precision == "auto":
        raise SettingsError("auto has to run the model, and a plan runs nothing. Name a fixed precision.")
    graph = optimize(importers.load(model).graph)
    return explain(graph, settings, _complete_sizes(graph, sizes or {}), hierarchy).steps


def explain(graph: Graph, settings: Settings, sizes: Sizes, caches: hardware.Caches) -> Explanation:
    planner = Planner(host_isa(), caches)
    lowered = lower(prepare(graph, settings, planner.isa), planner)
    with_threads = {**sizes, str(THREADS): settings.threads}
    steps = [op_plan for step in lowered.steps for op_plan in _explain_step(step, planner, with_threads)]
    return Explanation(describe(lowered, planner).at(sizes, settings.threads), steps)


def _complete_sizes(graph: Graph, given: Sizes) -> Sizes:
    """Check the sizes that the caller gave, and add a default for each of the model's others."""
    limits = Signature.of(graph).limits
    sizes = {}
    for name, (low, high) in limits.items():
        is_batch = low == 0
        sizes[name] = 1 if is_batch else min(max(low, DEFAULT_LENGTH), high or 2**62)
    for name, size in given.items():
        if name not in limits:
            raise SettingsError(f"The model has no size called {name!r}. It has: {', '.join(limits) or 'none'}.")
        low, high = limits[name]
        if not isinstance(size, int) or not low <= size <= (high or size):
            allowed = f"from {low} to {high}" if high else f"from {low} up"
            raise SettingsError(f"{name} must be a whole number {allowed}, not {size!r}.")
    return {**sizes, **given}


def _caches(caches: str | hardware.Caches | None) -> hardware.Caches:
    if isinstance(caches, hardware.Caches) and min(caches.l1, caches.l2, caches.line, caches.l1_ways) > 0:
        return caches
    if caches is not None and caches not in hardware.CACHE_PROFILES:
        names = ", ".join(hardware.CACHE_PROFILES)
        raise SettingsError(f"caches is {caches!r}. Give palmtop.Caches with positive sizes, or one of: {names}.")
    return hardware.CACHE_PROFILES[caches] if isinstance(caches, str) else hardware.host().caches


def _explain_step(step: CpuStep, planner: Planner, sizes: Sizes) -> Iterator[OpPlan]:
    """Yield the kernel that runs at these sizes or, for layers that run band by band, each layer's on one band."""
    kernel = step.kernel
    if isinstance(kernel, Either):
        kernel = kernel.second if dims.evaluate(kernel.excess, sizes) > 0 else kernel.first
    if not isinstance(kernel, DepthFirst):
        yield _op_plan(replace(step, kernel=kernel), planner, sizes)
        return
    band = {**sizes, **{name: dims.evaluate(size, sizes) for name, size in kernel.max_sizes.items()}}
    for inner in step.body:
        op_plan = _op_plan(inner, planner, band)
        yield replace(
            op_plan,
            tasks=dims.evaluate(dims.product(kernel.grid), sizes),
            loops=("image band", *op_plan.loops),
            tile={**op_plan.tile, "band_rows": dims.evaluate(inner.node.shape[1], band)},
        )


def _op_plan(step: CpuStep, planner: Planner, sizes: Sizes) -> OpPlan:
    schedule = schedule_of(step, planner.isa.lanes)
    tasks = _value(dims.product(step.kernel.grid), sizes)
    unnamed = len(step.operands) - len(schedule.uses)
    roles = [*(f"operand {i}" if i else "result" for i in range(unnamed)), *schedule.uses]
    is_image_layer = isinstance(step.node.op, ops.WeightedLayer) and step.node.rank == 4
    return OpPlan(
        name=step.node.name,
        op=step.node.op.kind,
        kernel=type(step.kernel).__name__,
        layout=schedule.layout or ("NHWC" if is_image_layer else "row-major"),
        tasks=tasks,
        tile={name: _value(size, sizes) for name, size in schedule.tile.items()},
        loops=schedule.loops,
        unroll=schedule.unroll,
        prefetch_distance=_value(schedule.prefetch_distance, sizes),
        scratch=_value(step.kernel.scratch_bytes, sizes),
        operands={
            role: _access(view, schedule.uses.get(role, OperandUse()), tasks, planner.caches, sizes)
            for role, view in zip(roles, step.operands, strict=True)
            if view is not UNUSED
        },
    )


def _access(view: View, use: OperandUse, tasks: int, caches: hardware.Caches, sizes: Sizes) -> Access:
    layout = view.layout
    stored_dims = (dim for dim, stride in zip(layout.shape, layout.strides, strict=True) if stride != 0)
    elements = _value(dims.product(stored_dims), sizes)
    repeats = _value(dims.product(layout.shape), sizes) // max(elements, 1)  # by broadcasting
    is_packed = view.buffer.storage is Storage.WEIGHTS and not layout.shape
    size = _value(view.buffer.size, sizes) if is_packed else elements * layout.dtype.itemsize
    bytes_touched = size * repeats * _value(use.shared_by, sizes)  # by all the tasks together
    return Access(
        size=size,
        pattern=use.pattern or _pattern(layout, repeats),
        reuse=repeats if use.reuse is None else _value(use.reuse, sizes),
        working_set=min(-(-bytes_touched // max(tasks, 1)), size),
        streams=size > caches.l2 if use.streams is None else use.streams,
    )


def _pattern(layout: Layout, repeats: int) -> Pattern:
    if repeats > 1:
        return "broadcast"
    return "sequential" if not layout.shape or layout.has_dense_rows else "strided"


def _value(dim: Dim, sizes: Sizes) -> int:
    return int(dims.evaluate(dim, sizes))
