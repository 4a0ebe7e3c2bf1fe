"""Turns a lowered plan into the plain data that the runtimes replay, which `shaders/plan.py` describes."""

from collections.abc import Sequence
from functools import partial, reduce

from palmtop.backends.lowering.arena import plan_arena
from palmtop.backends.lowering.buffers import Buffer, Storage
from palmtop.backends.lowering.plan import Plan
from palmtop.backends.shaders import batches
from palmtop.backends.shaders.emit import ShaderEmitter
from palmtop.backends.shaders.lowering.builder import FAULT, ShaderStep
from palmtop.backends.shaders.plan import BufferSpec, Dispatch, Output, Port, ShaderPlan
from palmtop.backends.shaders.target import MAX_GROUPS, Target
from palmtop.backends.signature import Signature
from palmtop.backends.size_table import SizeTable
from palmtop.graph import Dim, Node, dims


def serialise(plan: Plan[ShaderStep], emitter: ShaderEmitter, target: Target) -> ShaderPlan:
    graph = plan.graph
    sizes = _Sizes(Signature.of(graph).limits)
    arena = plan_arena(plan.steps)
    batch = batches.independent_batch(graph)
    # Each slot of the arena is one GPU buffer. Every other buffer of the plan gets its own when it is first used.
    buffers = [BufferSpec(bytes=sizes.buffer_bytes(slot), weights=None) for slot in arena.slots]
    numbers = dict(arena.slot_of)

    def number_of(buffer: Buffer) -> int:
        if buffer not in numbers:
            numbers[buffer] = len(buffers)
            contents = (buffer.position, dims.fixed(buffer.size)) if buffer.storage is Storage.WEIGHTS else None
            buffers.append(BufferSpec(bytes=sizes.buffer_bytes([buffer.size]), weights=contents))
        return numbers[buffer]

    def port(node: Node, buffer: Buffer) -> Port:
        row_bytes = sizes.size(batches.row_bytes(node, batch))
        return Port(buffer=number_of(buffer), bytes=sizes.size(buffer.size), row_bytes=row_bytes)

    dispatches = []
    for step in plan.steps:
        shader = emitter.shader_for(step)
        bound = [number_of(view.buffer) for view in step.operands]
        dispatches.append(Dispatch(shader=shader.number, buffers=bound, groups=sizes.grid(shader.groups, step.only_if)))
    outputs = [
        Output(**port(node, view.buffer), dtype=node.dtype.name, shape=list(map(sizes.size, node.shape)))
        for node, view in zip(graph.outputs.values(), plan.outputs, strict=True)
    ]
    return ShaderPlan(
        language=target.language,
        uniform=list(map(sizes.size, emitter.uniform)),
        uniform_bytes=16 * (len(emitter.uniform) // 4 + 1),
        shaders=emitter.sources,
        dispatches=dispatches,
        batch=sizes.symbols.index(batch.name) if batch else None,
        inputs=[port(node, view.buffer) for node, view in zip(graph.inputs, plan.inputs, strict=True)],
        outputs=outputs,
        fault=number_of(FAULT.buffer),
        lookups=list(plan.lookups),
        buffers=buffers,
        sizes=sizes.steps,
    )


class _Sizes(SizeTable):
    """Adds the arithmetic for buffer sizes and dispatch grids. Each method returns indices of steps in the table."""

    def buffer_bytes(self, sizes: Sequence[Dim]) -> int:
        """Return the largest of these sizes, rounded up to a positive multiple of 16."""
        if all(isinstance(size, int) for size in sizes):
            return self.size(dims.round_up(max(1, *map(dims.fixed, sizes)), 16))
        largest = reduce(partial(self.calculate, "max"), map(self.size, sizes), self.number(1))
        return self.calculate("mul", self._ceil_div(largest, self.number(16)), self.number(16))

    def grid(self, groups: Dim, only_if: Sequence[Dim]) -> tuple[int, int]:
        """Arrange workgroups in rows that one axis can hold. Return a row's length, and the number of rows.

        The length is zero at those input sizes at which the step is not to run.
        """
        count = self.size(groups)
        always_runs = any(isinstance(size, int) and size > 0 for size in only_if)
        if not always_runs:
            largest = reduce(partial(self.calculate, "max"), map(self.size, only_if), self.number(0))
            count = self.calculate("mul", count, self.calculate("min", largest, self.number(1)))
        rows = self.calculate("max", self._ceil_div(count, self.number(MAX_GROUPS)), self.number(1))
        return self._ceil_div(count, rows), rows

    def _ceil_div(self, dividend: int, divisor: int) -> int:
        raised = self.calculate("add", dividend, self.calculate("add", divisor, self.number(-1)))
        return self.calculate("floordiv", raised, divisor)
