"""Graph in; a plan of shaders and its weights out."""

from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from palmtop.backends import layer_table
from palmtop.backends.cache import Build, Section
from palmtop.backends.lowering.arena import plan_arena
from palmtop.backends.lowering.buffers import Buffer, Storage
from palmtop.backends.lowering.fusion import fuse_for_kernels
from palmtop.backends.lowering.plan import Plan
from palmtop.backends.settings import Settings
from palmtop.backends.shaders import batches, plan, support
from palmtop.backends.shaders.description import describe, details
from palmtop.backends.shaders.kernels.base import Tensor
from palmtop.backends.shaders.kernels.general import CheckLoops
from palmtop.backends.shaders.lang import U32, Shader, writing
from palmtop.backends.shaders.lang.opencl import OPENCL
from palmtop.backends.shaders.lang.shader import ArrayDeclaration
from palmtop.backends.shaders.lang.wgsl import WGSL
from palmtop.backends.shaders.lowering import lower
from palmtop.backends.shaders.lowering.builder import FAULT, ShaderStep, possible_conditions
from palmtop.backends.shaders.target import MAX_GROUPS, MAX_SAFE_TURNS, PRECISIONS, Target
from palmtop.backends.signature import Signature
from palmtop.backends.size_table import SizeTable
from palmtop.errors import UnsupportedError
from palmtop.graph import Dim, Graph, Node, dims, ops, rewrite
from palmtop.passes.legalize import legalize
from palmtop.passes.precision import set_precisions

LANGUAGES = {language.name: language for language in (WGSL, OPENCL)}


def compile_graph(graph: Graph, settings: Settings, target: Target) -> Build:
    """The manifest's `plan` is a `plan.ShaderPlan`."""
    shaders = _Shaders(target)
    lowered = _with_loop_check(lower(prepare(graph, settings, target), target), shaders)
    sections = {
        "weights": Section(lowered.weights.size, lowered.weights.write),
        layer_table.SECTION: describe(lowered).to_section(),
    }
    return Build({"details": details(lowered, target), "plan": _written_out(lowered, shaders, target)}, sections)


def prepare(graph: Graph, settings: Settings, target: Target) -> Graph:
    """The graph as its kernels will see it. With `auto`, each product keeps the precision that it came with."""
    graph = legalize(graph, support.kernel_table(target)).require(settings.backend)
    asked = settings.precision
    if asked not in PRECISIONS:
        raise UnsupportedError(
            f"The {settings.backend} backend cannot run {asked}. Use one of: {', '.join(PRECISIONS)}."
        )
    if asked != "auto":
        graph = set_precisions(graph, partial(support.recipe, asked))
        if asked != "fp32" and not any(
            isinstance(x.op, ops.WeightedLayer) and x.op.precision == asked for x in graph.nodes
        ):
            raise UnsupportedError(
                f"This model has no linear or convolution layer with float32 weights for {asked} to apply to. Use fp32."
            )
    return graph if settings.no_fuse else rewrite(fuse_for_kernels(graph), support.unfuse_if_crowded)


class _Sizes(SizeTable):
    """The plan's size steps, with the arithmetic for buffer sizes and dispatch grids."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(Signature.of(graph).limits)

    def ceil_div(self, dividend: int, divisor: int) -> int:
        raised = self.calculate("add", dividend, self.calculate("add", divisor, self.number(-1)))
        return self.calculate("floordiv", raised, divisor)

    def room_for(self, sizes: list[Dim]) -> int:
        if all(isinstance(size, int) for size in sizes):
            return self.size(dims.round_up(max(1, *map(dims.fixed, sizes)), 16))
        largest = reduce(partial(self.calculate, "max"), map(self.size, sizes), self.number(1))
        return self.calculate("mul", self.ceil_div(largest, self.number(16)), self.number(16))

    def grid(self, groups: Dim, only_if: tuple[Dim, ...]) -> tuple[int, int]:
        """Rows of equal length, none longer than an axis may be. They are empty if the step is not to run."""
        count = self.size(groups)
        if not any(isinstance(size, int) and size > 0 for size in only_if):
            largest = reduce(partial(self.calculate, "max"), map(self.size, only_if), self.number(0))
            count = self.calculate("mul", count, self.calculate("min", largest, self.number(1)))
        rows = self.calculate("max", self.ceil_div(count, self.number(MAX_GROUPS)), self.number(1))
        return self.ceil_div(count, rows), rows


class _Written(NamedTuple):
    number: int
    groups: Dim
    turns: Dim


class _Shaders:
    """Writes a plan's shaders. Steps with equal kernels and layouts share one."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._written: dict[object, _Written] = {}
        self.listed: list[plan.ShaderSource] = []
        self.uniform: dict[Dim, int] = {}

    def of(self, step: ShaderStep) -> _Written:
        key = step.kernel, tuple((view.layout, view.offset) for view in step.operands)
        if key not in self._written:
            self._written[key] = self._write(step)
        return self._written[key]

    def _write(self, step: ShaderStep) -> _Written:
        language, number = LANGUAGES[self._target.language], len(self.listed)
        writes = [i < step.result_count for i in range(len(step.operands))]
        bindings = [ArrayDeclaration(f"buffer{i}", language.type(U32, 1), written) for i, written in enumerate(writes)]
        with writing(Shader(language, self.uniform, self._target.subgroups, bindings=bindings)) as shader:
            step.kernel.emit(*(Tensor.of(view, binding) for binding, view in enumerate(step.operands)))
        name = f"{type(step.kernel).__name__}_{number}"
        source = language.assemble(name, shader)
        self.listed.append(plan.ShaderSource(name=name, source=source, threads=shader.threads, writes=writes))
        return _Written(number, shader.groups, shader.iterations)


def _with_loop_check(lowered: Plan[ShaderStep], shaders: _Shaders) -> Plan[ShaderStep]:
    """Append a step that tests the driver, for those input sizes at which some shader loops for unusually long."""
    too_long = possible_conditions(shaders.of(step).turns - MAX_SAFE_TURNS for step in lowered.steps)
    if not too_long:
        return lowered
    check = ShaderStep(node=lowered.steps[-1].node, kernel=CheckLoops(), operands=(FAULT,), only_if=too_long)
    return replace(lowered, steps=[*lowered.steps, check])


def _written_out(lowered: Plan[ShaderStep], shaders: _Shaders, target: Target) -> plan.ShaderPlan:
    sizes, arena, batch = _Sizes(lowered.graph), plan_arena(lowered.steps), batches.independent_batch(lowered.graph)
    buffers = [plan.BufferSpec(bytes=sizes.room_for(list(slot)), weights=None) for slot in arena.slots]
    places = dict(arena.slot_of)

    def place(buffer: Buffer) -> int:
        if buffer not in places:
            places[buffer] = len(buffers)
            contents = (buffer.position, dims.fixed(buffer.size)) if buffer.storage is Storage.WEIGHTS else None
            buffers.append(plan.BufferSpec(bytes=sizes.room_for([buffer.size]), weights=contents))
        return places[buffer]

    def port(node: Node, buffer: Buffer) -> plan.Port:
        row_bytes = sizes.size(batches.row_bytes(node, batch))
        return plan.Port(buffer=place(buffer), bytes=sizes.size(buffer.size), row_bytes=row_bytes)

    dispatches = []
    for step in lowered.steps:
        number, groups, _ = shaders.of(step)
        bound = [place(view.buffer) for view in step.operands]
        dispatches.append(plan.Dispatch(shader=number, buffers=bound, groups=sizes.grid(groups, step.only_if)))
    outputs = [
        plan.Output(**port(node, view.buffer), dtype=node.dtype.name, shape=list(map(sizes.size, node.shape)))
        for node, view in zip(lowered.graph.outputs.values(), lowered.outputs, strict=True)
    ]
    return plan.ShaderPlan(
        language=target.language,
        uniform=list(map(sizes.size, shaders.uniform)),
        uniform_bytes=16 * (len(shaders.uniform) // 4 + 1),
        shaders=shaders.listed,
        dispatches=dispatches,
        batch=sizes.symbols.index(batch.name) if batch else None,
        inputs=[port(node, view.buffer) for node, view in zip(lowered.graph.inputs, lowered.inputs, strict=True)],
        outputs=outputs,
        fault=place(FAULT.buffer),
        lookups=list(lowered.lookups),
        buffers=buffers,
        sizes=sizes.steps,
    )
