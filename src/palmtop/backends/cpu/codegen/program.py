"""Writes a whole plan as one LLVM module with the entry points of `abi`."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from itertools import accumulate, count
from typing import TypeAlias

from llvmlite import ir

from palmtop.backends.cpu import abi
from palmtop.backends.cpu.codegen.scheduler import END_TASK, FIRST_TASK, KERNEL, OPERANDS, STEP_WORDS, write_scheduler
from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.kernels.base import THREADS, Frame, Kernel
from palmtop.backends.cpu.lang import (
    FLOAT32,
    Function,
    Index,
    Pointer,
    Value,
    Var,
    const,
    function,
    index,
    larger,
    select,
    smaller,
    table_loop,
    using_dialect,
    when,
)
from palmtop.backends.cpu.plan import CpuPlan, CpuStep
from palmtop.backends.lowering.arena import plan_arena
from palmtop.backends.lowering.buffers import Buffer, Storage
from palmtop.backends.lowering.layout import ALIGNMENT
from palmtop.graph import Dim, Graph
from palmtop.graph.dims import evaluate, product
from palmtop.graph.limits import MAX_ELEMENTS
from palmtop.size_steps import SCALE_UNIT

Homes: TypeAlias = Mapping[Buffer, tuple[int, int]]
ITEMS_PER_FUNCTION = 64
"""LLVM's time grows faster than a function's length."""


class Program:
    """`homes` gives weights that lie elsewhere than the plan says: the word of the context, and the offset from it."""

    def __init__(
        self, graph: Graph, plan: CpuPlan, isa: Isa, symbols: Sequence[str], homes: Homes | None = None
    ) -> None:
        self.graph, self.plan, self.isa, self.symbols, self.homes = graph, plan, isa, symbols, homes or {}
        self.arena = plan_arena(plan.steps)
        self.kernels = {step.kernel: step for step in plan.steps}
        self.rooms = Counter(map(tuple, self.arena.slots))
        # After the host's words come the address and tasks of each kernel, the bytes of each kind of slot, the address
        # of each slot, the table of steps, and every step's operands.
        counts = [len(symbols), len(graph.inputs), len(graph.outputs), 2 * len(self.kernels), len(self.rooms)]
        counts += [len(self.arena.slots), STEP_WORDS * len(plan.steps)]
        _, inputs, outputs, kernels, rooms, self.slots, self.table, first = accumulate(counts, initial=abi.SIZES)
        self.word_of_kernel = dict(zip(self.kernels, count(kernels, 2)))
        self.word_of_room = dict(zip(self.rooms, count(rooms)))
        self.operands = list(enumerate((view for step in plan.steps for view in step.operands), first))
        self.operands_of = list(accumulate((len(step.operands) for step in plan.steps), initial=first))
        self.words = abi.Context(inputs, outputs, kernels, self.operands_of[-1])

        self.module = ir.Module()
        self.functions: dict[Kernel, Function] = {}
        with using_dialect(isa.architecture.dialect):
            self.lead = write_scheduler(self.module, isa, len(plan.steps))
            self._write_functions()

    def _write_functions(self) -> None:
        for number, (kernel, step) in enumerate(self.kernels.items()):
            name, body = f"{type(kernel).__name__}_{number}", partial(self._kernel, step)
            self.functions[kernel] = function(self.module, name, body, pointers=2, integers=3)
        function(self.module, abi.MEASURE, self._measure, pointers=2, exported=True)
        function(self.module, abi.PREPARE, self._prepare, pointers=1, exported=True)
        function(self.module, abi.RUN, self._run, pointers=2, exported=True)

    def _kernel(
        self, step: CpuStep, context: Pointer, operands: Pointer, task: Value, previous: Value, thread: Value
    ) -> None:
        pointers = [Pointer.at(operands[i]) for i in range(len(step.operands))]
        step.kernel.emit(self._frame(context, thread, previous), task, pointers)

    def _measure(self, context: Pointer, dims: Pointer) -> None:
        frame = self._frame(context)
        sizes = list(enumerate(dim for output in self.graph.outputs.values() for dim in output.shape))
        self._in_pieces("sizes", self._write_sizes, sizes, context, dims)
        slots = (_room_for(frame, sizes) * number for sizes, number in self.rooms.items())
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
            "floordiv": lambda x, y: (
                x / select(y < 0, smaller(y, -1.0), larger(y, 1.0)) if isinstance(y, Value) else x / y
            ),
            "mod": lambda x, y: const(y, FLOAT32) if isinstance(y, int) else y,
            "min": smaller,
            "max": larger,
            "scale": lambda x, factor: x * (factor / SCALE_UNIT),
        }
        counts = dict.fromkeys(node.size for node in self.graph.nodes)
        return reduce(larger, (evaluate(count, sizes, functions) for count in counts), const(0, FLOAT32)) > MAX_ELEMENTS

    def _prepare(self, context: Pointer) -> None:
        """Code is written for each kind of kernel and slot. What there is for each step is data, which loops read."""
        context[abi.SCRATCH_BYTES] = self._scratch_bytes(self._frame(context))
        self._in_pieces("kernels", self._write_kernels, list(self.kernels), context)
        self._in_pieces("rooms", self._write_rooms, list(self.rooms), context)
        self._write_slots(context)
        self._write_steps(context)
        self._write_operands(context, Storage.WEIGHTS, Storage.ARENA)

    def _run(self, context: Pointer, pool: Pointer) -> None:
        self._write_operands(context, Storage.INPUT, Storage.OUTPUT)
        with when(context[abi.FAULT] > 0):
            context[abi.FAULT] = 0
        with self.isa.architecture.without_denormals():
            self.lead(pool, context, context + self.table)

    def _in_pieces(self, name: str, write: Callable[..., None], items: Sequence[object], *pointers: Pointer) -> None:
        for start in range(0, len(items), ITEMS_PER_FUNCTION):
            body = partial(write, items[start : start + ITEMS_PER_FUNCTION])
            function(self.module, f"write_{name}_{start}", body, pointers=len(pointers))(*pointers)

    def _write_kernels(self, kernels: list[Kernel], context: Pointer) -> None:
        frame = self._frame(context)
        for kernel in kernels:
            context[self.word_of_kernel[kernel]] = self.functions[kernel].address
            context[self.word_of_kernel[kernel] + 1] = frame.size(product(kernel.grid))

    def _write_rooms(self, rooms: list[tuple[Dim, ...]], context: Pointer) -> None:
        frame = self._frame(context)
        for sizes in rooms:
            context[self.word_of_room[sizes]] = _room_for(frame, sizes)

    def _write_slots(self, context: Pointer) -> None:
        """The scratch memory comes after the last."""
        end = Var(context[abi.ARENA])
        for number, (room,) in table_loop([[self.word_of_room[tuple(sizes)]] for sizes in self.arena.slots]):
            context[self.slots + number] = end.value
            end.value += context[room]
        context[abi.SCRATCH] = end.value

    def _write_steps(self, context: Pointer) -> None:
        kernels, end = (self.word_of_kernel[step.kernel] for step in self.plan.steps), Var(0)
        for number, (kernel, operands) in table_loop(list(zip(kernels, self.operands_of, strict=False))):
            row = context + (self.table + number * STEP_WORDS)
            row[KERNEL], row[OPERANDS], row[FIRST_TASK] = context[kernel], (context + operands).address, end.value
            end.value += context[kernel + 1]
            row[END_TASK] = end.value

    def _write_operands(self, context: Pointer, *storages: Storage) -> None:
        rows, varying = [], list[tuple[int, Dim]]()
        for word, view in self.operands:
            if view.buffer.storage in storages:
                home, place = self._home(view.buffer)
                if isinstance(view.offset, int):
                    place += view.offset
                else:
                    varying.append((word, view.offset))
                rows.append((word, home, place))
        for _, (target, source, offset) in table_loop(rows):
            context[target] = context[source] + offset
        self._in_pieces(f"{storages[0].value}_offsets", self._add_offsets, varying, context)

    def _add_offsets(self, offsets: list[tuple[int, Dim]], context: Pointer) -> None:
        frame = self._frame(context)
        for word, offset in offsets:
            context[word] += frame.size(offset)

    def _home(self, buffer: Buffer) -> tuple[int, int]:
        """The word of the context that holds an address, and the bytes from there to the buffer."""
        match buffer.storage:
            case Storage.WEIGHTS:
                return self.homes.get(buffer, (abi.WEIGHTS, buffer.position))
            case Storage.INPUT:
                return self.words.inputs + buffer.position, 0
            case Storage.OUTPUT:
                return self.words.outputs + buffer.position, 0
            case Storage.ARENA:
                return self.slots + self.arena.slot_of[buffer], 0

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
