"""Writes a whole plan as one LLVM module with the entry points of `abi`."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce

from llvmlite import ir

from palmtop.backends.cpu import abi
from palmtop.backends.cpu.arena import plan_arena
from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.kernels.base import THREADS, Frame, Kernel
from palmtop.backends.cpu.lang import INT64, Function, Index, Pointer, Value, function, index, larger, local_array
from palmtop.backends.cpu.layout import ALIGNMENT
from palmtop.backends.cpu.plan import Plan, Step, View
from palmtop.backends.cpu.scheduler import write_scheduler
from palmtop.graph import Dim, Graph

STEPS_PER_FUNCTION = 32
"""LLVM's time grows faster than a function's length."""


class Program:
    def __init__(self, graph: Graph, plan: Plan, isa: Isa, symbols: Sequence[str]) -> None:
        self.graph, self.plan, self.isa, self.symbols = graph, plan, isa, symbols
        self.arena = plan_arena(plan.steps)
        self.words = abi.Context.of(len(symbols), len(graph.inputs), len(graph.outputs), len(self.arena.slots))
        self.module = ir.Module()
        self.dispatch = write_scheduler(self.module, isa)
        self.kernels: dict[Kernel, Function] = {}
        for step in plan.steps:
            if step.kernel not in self.kernels:
                name, body = f"{type(step.kernel).__name__}_{len(self.kernels)}", partial(self._kernel, step)
                self.kernels[step.kernel] = function(self.module, name, body, pointers=2, integers=2)
        function(self.module, abi.MEASURE, self._measure, pointers=2, exported=True)
        function(self.module, abi.RUN, self._run, pointers=2, exported=True)

    def _kernel(self, step: Step, context: Pointer, operands: Pointer, task: Value, thread: Value) -> None:
        pointers = [Pointer.at(operands[i]) for i in range(len(step.operands))]
        step.kernel.emit(self._frame(context, thread), task, pointers)

    def _measure(self, context: Pointer, dims: Pointer) -> None:
        frame = self._frame(context)
        sizes = [frame.size(dim) for output in self.graph.outputs.values() for dim in output.shape]
        arena_bytes = self._slot_offsets(frame)[-1] + self._scratch_bytes(frame) * context[abi.THREADS]
        for i, size in enumerate([*sizes, arena_bytes]):
            dims[i] = size

    def _run(self, context: Pointer, pool: Pointer) -> None:
        frame = self._frame(context)
        *slots, scratch = (context[abi.ARENA] + offset for offset in self._slot_offsets(frame))
        for i, address in enumerate(slots):
            context[self.words.slots + i] = address
        context[abi.SCRATCH], context[abi.SCRATCH_BYTES], context[abi.FAULT] = scratch, self._scratch_bytes(frame), 0
        (pool + abi.POOL_RUNNING).release(1)
        with self.isa.architecture.without_denormals():
            for start in range(0, len(self.plan.steps), STEPS_PER_FUNCTION):
                body = partial(self._steps, self.plan.steps[start : start + STEPS_PER_FUNCTION])
                function(self.module, f"steps_{start}", body, pointers=2)(context, pool)
        (pool + abi.POOL_RUNNING).release(0)

    def _steps(self, steps: Sequence[Step], context: Pointer, pool: Pointer) -> None:
        frame, operands = self._frame(context), local_array(INT64, max(len(step.operands) for step in steps))
        tasks = {kernel: frame.size(kernel.tasks) for kernel in dict.fromkeys(step.kernel for step in steps)}
        for step in steps:
            for i, view in enumerate(step.operands):
                operands[i] = self._address(context, view) + frame.size(view.offset)
            self.dispatch(pool, context, operands, self.kernels[step.kernel].address, tasks[step.kernel])

    def _address(self, context: Pointer, view: View) -> Value:
        buffer = view.buffer
        match buffer.region:
            case "weights":
                return context[abi.WEIGHTS] + buffer.place
            case "input":
                return context[self.words.inputs + buffer.place]
            case "output":
                return context[self.words.outputs + buffer.place]
            case "arena":
                return context[self.words.slots + self.arena.slot_of[buffer]]

    def _frame(self, context: Pointer, thread: Index = 0) -> Frame:
        sizes = {name: context[abi.SIZES + i] for i, name in enumerate(self.symbols)}
        scratch = Pointer.at(context[abi.SCRATCH] + thread * context[abi.SCRATCH_BYTES])
        return Frame(self.isa, sizes | {str(THREADS): context[abi.THREADS]}, scratch, context + abi.FAULT)

    def _slot_offsets(self, frame: Frame) -> list[Value]:
        """Where each slot starts, and then where the last one ends."""
        offsets = [index(0)]
        for sizes in self.arena.slots:
            offsets.append(offsets[-1] + _room_for(frame, sizes))
        return offsets

    def _scratch_bytes(self, frame: Frame) -> Value:
        return _room_for(frame, dict.fromkeys(kernel.scratch_bytes for kernel in self.kernels))


def _room_for(frame: Frame, sizes: Iterable[Dim]) -> Value:
    return (reduce(larger, map(frame.size, sizes), index(0)) + (ALIGNMENT - 1)) & -ALIGNMENT
