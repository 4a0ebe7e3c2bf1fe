"""Writes a whole plan as one LLVM module with the entry points of `abi`."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial, reduce
from itertools import accumulate
from typing import TypeAlias

from llvmlite import ir

from palmtop.backends.cpu import abi
from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.kernels.base import THREADS, Frame, Kernel
from palmtop.backends.cpu.lang import (
    FLOAT32,
    Function,
    Index,
    Pointer,
    Value,
    const,
    function,
    index,
    larger,
    select,
    smaller,
    speaking,
    when,
)
from palmtop.backends.cpu.plan import Plan, Step
from palmtop.backends.cpu.scheduler import END_TASK, FIRST_TASK, KERNEL, OPERANDS, STEP_WORDS, write_scheduler
from palmtop.backends.lowering.arena import plan_arena
from palmtop.backends.lowering.buffers import Buffer, View
from palmtop.backends.lowering.layout import ALIGNMENT
from palmtop.graph import Dim, Graph
from palmtop.graph.dims import evaluate, product
from palmtop.graph.limits import MOST_ELEMENTS

Homes: TypeAlias = Mapping[Buffer, tuple[int, int]]
ITEMS_PER_FUNCTION = 64
"""LLVM's time grows faster than a function's length."""


class Program:
    """`homes` gives weights that lie elsewhere than the plan says: the word of the context, and the offset from it."""

    def __init__(self, graph: Graph, plan: Plan, isa: Isa, symbols: Sequence[str], homes: Homes | None = None) -> None:
        self.graph, self.plan, self.isa, self.symbols, self.homes = graph, plan, isa, symbols, homes or {}
        self.arena = plan_arena(plan.steps)
        # After the host's words come the address of each slot, the table of steps, and every step's operands.
        operands = [view for step in plan.steps for view in step.operands]
        counts = (
            len(symbols),
            len(graph.inputs),
            len(graph.outputs),
            len(self.arena.slots),
            STEP_WORDS * len(plan.steps),
        )
        _, inputs, outputs, self.slots, self.table, first_operand = accumulate(counts, initial=abi.SIZES)
        self.operands = list(enumerate(operands, first_operand))
        self.operands_of = list(accumulate((len(step.operands) for step in plan.steps), initial=first_operand))
        self.words = abi.Context(inputs, outputs, self.slots, self.operands_of[-1])

        self.module = ir.Module()
        self.kernels: dict[Kernel, Function] = {}
        with speaking(isa.architecture.dialect):
            self.lead = write_scheduler(self.module, isa, len(plan.steps))
            self._write_functions()

    def _write_functions(self) -> None:
        for step in self.plan.steps:
            if step.kernel not in self.kernels:
                name, body = f"{type(step.kernel).__name__}_{len(self.kernels)}", partial(self._kernel, step)
                self.kernels[step.kernel] = function(self.module, name, body, pointers=2, integers=3)
        function(self.module, abi.MEASURE, self._measure, pointers=2, exported=True)
        function(self.module, abi.PREPARE, self._prepare, pointers=1, exported=True)
        function(self.module, abi.RUN, self._run, pointers=2, exported=True)

    def _kernel(
        self, step: Step, context: Pointer, operands: Pointer, task: Value, previous: Value, thread: Value
    ) -> None:
        pointers = [Pointer.at(operands[i]) for i in range(len(step.operands))]
        step.kernel.emit(self._frame(context, thread, previous), task, pointers)

    def _measure(self, context: Pointer, dims: Pointer) -> None:
        frame = self._frame(context)
        sizes = list(enumerate(dim for output in self.graph.outputs.values() for dim in output.shape))
        self._in_pieces("sizes", self._write_sizes, sizes, context, dims)
        slots = (_room_for(frame, sizes) * count for sizes, count in Counter(map(tuple, self.arena.slots)).items())
        arena_bytes = sum(slots, self._scratch_bytes(frame) * context[abi.THREADS])
        dims[len(sizes)] = select(self._is_too_large(frame), -1, arena_bytes)

    def _write_sizes(self, sizes: list[tuple[int, Dim]], context: Pointer, dims: Pointer) -> None:
        frame = self._frame(context)
        for i, dim in sizes:
            dims[i] = frame.size(dim)

    def _is_too_large(self, frame: Frame) -> Value:
        """Worked out in floats, since it is what keeps the integer sizes from overflowing."""
        sizes = {name: size.to(FLOAT32) for name, size in frame.sizes.items()}
        functions = {
            "floordiv": lambda x, y: x / larger(y, 1.0) if isinstance(y, Value) else x / y,
            "min": smaller,
            "max": larger,
        }
        counts = dict.fromkeys(node.size for node in self.graph.nodes)
        return (
            reduce(larger, (evaluate(count, sizes, functions) for count in counts), const(0, FLOAT32)) > MOST_ELEMENTS
        )

    def _prepare(self, context: Pointer) -> None:
        context[abi.SCRATCH], context[abi.SCRATCH_BYTES] = context[abi.ARENA], self._scratch_bytes(self._frame(context))
        self._in_pieces("slots", self._write_slots, list(enumerate(self.arena.slots)), context)
        self._in_pieces("steps", self._write_steps, list(enumerate(self.plan.steps)), context)
        self._in_pieces("operands", self._write_operands, self._operands_in("weights", "arena"), context)

    def _run(self, context: Pointer, pool: Pointer) -> None:
        self._in_pieces("arguments", self._write_operands, self._operands_in("input", "output"), context)
        with when(context[abi.FAULT] > 0):
            context[abi.FAULT] = 0
        with self.isa.architecture.without_denormals():
            self.lead(pool, context, context + self.table)

    def _in_pieces(self, name: str, write: Callable[..., None], items: Sequence[object], *pointers: Pointer) -> None:
        for start in range(0, len(items), ITEMS_PER_FUNCTION):
            body = partial(write, items[start : start + ITEMS_PER_FUNCTION])
            function(self.module, f"write_{name}_{start}", body, pointers=len(pointers))(*pointers)

    def _write_slots(self, slots: list[tuple[int, Sequence[Dim]]], context: Pointer) -> None:
        """Each takes its room from where the scratch memory would start, which leaves that after the last."""
        frame, end = self._frame(context), context[abi.SCRATCH]
        room_for = cache(partial(_room_for, frame))
        for number, sizes in slots:
            context[self.slots + number] = end
            end = end + room_for(tuple(sizes))
        context[abi.SCRATCH] = end

    def _write_steps(self, steps: list[tuple[int, Step]], context: Pointer) -> None:
        frame = self._frame(context)
        tasks = {kernel: frame.size(product(kernel.grid)) for kernel in dict.fromkeys(step.kernel for _, step in steps)}
        end = context[self.table + (steps[0][0] - 1) * STEP_WORDS + END_TASK] if steps[0][0] else index(0)
        for number, step in steps:
            row = self.table + number * STEP_WORDS
            context[row + KERNEL] = self.kernels[step.kernel].address
            context[row + OPERANDS] = (context + self.operands_of[number]).address
            context[row + FIRST_TASK] = end
            context[row + END_TASK] = end = end + tasks[step.kernel]

    def _operands_in(self, *regions: str) -> list[tuple[int, View]]:
        return [(word, view) for word, view in self.operands if view.buffer.region in regions]

    def _write_operands(self, operands: list[tuple[int, View]], context: Pointer) -> None:
        frame = self._frame(context)
        read = cache(context.__getitem__)  # LLVM cannot tell that the stores leave these words alone.
        for word, view in operands:
            buffer = view.buffer
            match buffer.region:
                case "weights":
                    home, place = self.homes.get(buffer, (abi.WEIGHTS, buffer.place))
                    start = read(home) + place
                case "input":
                    start = read(self.words.inputs + buffer.place)
                case "output":
                    start = read(self.words.outputs + buffer.place)
                case "arena":
                    start = read(self.slots + self.arena.slot_of[buffer])
            context[word] = start + frame.size(view.offset) if view.offset else start

    def _frame(self, context: Pointer, thread: Index = 0, previous_task: Index = -1) -> Frame:
        sizes = {name: context[abi.SIZES + i] for i, name in enumerate(self.symbols)}
        scratch = Pointer.at(context[abi.SCRATCH] + thread * context[abi.SCRATCH_BYTES])
        return Frame(
            self.isa, sizes | {str(THREADS): context[abi.THREADS]}, scratch, context + abi.FAULT, index(previous_task)
        )

    def _scratch_bytes(self, frame: Frame) -> Value:
        return _room_for(frame, dict.fromkeys(kernel.scratch_bytes for kernel in self.kernels))


def _room_for(frame: Frame, sizes: Iterable[Dim]) -> Value:
    return (reduce(larger, map(frame.size, sizes), index(0)) + (ALIGNMENT - 1)) & -ALIGNMENT
