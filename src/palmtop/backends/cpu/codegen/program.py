"""Writes a whole plan as one LLVM module, with a function for each distinct kernel and the entry points of `abi`.

The generated code keeps all its state in the *context*, an array of 64-bit words that the host allocates. Sizes,
addresses and the table of steps are filled in there at run time, so one module serves every input size.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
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

BaseAddresses: TypeAlias = Mapping[Buffer, tuple[int, int]]
"""For each buffer, the word of the context that holds a base address, and the buffer's offset from it in bytes."""
ITEMS_PER_FUNCTION = 64
"""Long lists are split over several functions, since LLVM's compile time grows faster than a function's length."""


class Program:
    """The LLVM module of a plan.

    `base_addresses` overrides where the plan says that weights lie, for those that are repacked.
    """

    def __init__(
        self, graph: Graph, plan: CpuPlan, isa: Isa, symbols: Sequence[str], base_addresses: BaseAddresses | None = None
    ) -> None:
        self.graph, self.plan, self.isa, self.symbols = graph, plan, isa, symbols
        self.base_addresses = base_addresses or {}
        self.arena = plan_arena(plan.steps)
        self.kernels = {step.kernel: step for step in plan.steps}
        self.slot_kinds = Counter(map(tuple, self.arena.slots))  # slots that hold the same sizes are of one kind
        self.words = self._lay_out_context()

        self.module = ir.Module()
        self.functions: dict[Kernel, Function] = {}
        with using_dialect(isa.architecture.dialect):
            self.lead = write_scheduler(self.module, isa, len(plan.steps))
            self._write_functions()

    def _lay_out_context(self) -> abi.Context:
        """Assigns the words of the context, and returns the positions that the host needs."""
        end = abi.SIZES + len(self.symbols)

        def reserve(words: int) -> int:
            nonlocal end
            end += words
            return end - words

        inputs = reserve(len(self.graph.inputs))
        outputs = reserve(len(self.graph.outputs))
        private = end
        self.word_of_kernel = {kernel: reserve(2) for kernel in self.kernels}  # its address and its number of tasks
        self.word_of_slot_size = {sizes: reserve(1) for sizes in self.slot_kinds}
        self.slot_addresses = reserve(len(self.arena.slots))
        self.step_table = reserve(STEP_WORDS * len(self.plan.steps))
        self.operands_of_step = [reserve(len(step.operands)) for step in self.plan.steps]  # their addresses
        return abi.Context(inputs=inputs, outputs=outputs, private=private, length=end)

    def _write_functions(self) -> None:
        for number, (kernel, step) in enumerate(self.kernels.items()):
            name = f"{type(kernel).__name__}_{number}"
            body = partial(self._kernel, step)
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
        """Writes every output's dimensions, and then the arena's bytes, or -1 if a tensor would be too large."""
        frame = self._frame(context)
        sizes = list(enumerate(dim for output in self.graph.outputs.values() for dim in output.shape))
        self._write_in_chunks("sizes", self._write_sizes, sizes, context, dims)
        slots = (_slot_size(frame, sizes) * number for sizes, number in self.slot_kinds.items())
        arena_bytes = sum(slots, self._scratch_bytes(frame) * context[abi.THREADS])
        dims[len(sizes)] = select(self._is_too_large(frame), -1, arena_bytes)

    def _write_sizes(self, sizes: list[tuple[int, Dim]], context: Pointer, dims: Pointer) -> None:
        frame = self._frame(context)
        for i, dim in sizes:
            dims[i] = frame.size(dim)

    def _is_too_large(self, frame: Frame) -> Value:
        """Whether any tensor would have more than `MAX_ELEMENTS`.

        It is computed in floats, since integers could overflow.
        """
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
        """Fills in the context for the current sizes and arena.

        To keep the module small, code is written only for each distinct kernel and kind of slot. What differs from step
        to step is constant data, which loops read.
        """
        context[abi.SCRATCH_BYTES] = self._scratch_bytes(self._frame(context))
        self._write_in_chunks("kernels", self._write_kernels, list(self.kernels), context)
        self._write_in_chunks("slot_sizes", self._write_slot_sizes, list(self.slot_kinds), context)
        self._write_slots(context)
        self._write_steps(context)
        self._write_operands(context, Storage.WEIGHTS, Storage.ARENA)

    def _run(self, context: Pointer, pool: Pointer) -> None:
        self._write_operands(context, Storage.INPUT, Storage.OUTPUT)
        with when(context[abi.FAULT] > 0):
            context[abi.FAULT] = 0
        with self.isa.architecture.without_denormals():
            self.lead(pool, context, context + self.step_table)

    def _write_in_chunks(
        self, name: str, write: Callable[..., None], items: Sequence[object], *pointers: Pointer
    ) -> None:
        """Calls `write` on the items a chunk at a time, each in a generated function of its own."""
        for start in range(0, len(items), ITEMS_PER_FUNCTION):
            body = partial(write, items[start : start + ITEMS_PER_FUNCTION])
            function(self.module, f"write_{name}_{start}", body, pointers=len(pointers))(*pointers)

    def _write_kernels(self, kernels: list[Kernel], context: Pointer) -> None:
        frame = self._frame(context)
        for kernel in kernels:
            context[self.word_of_kernel[kernel]] = self.functions[kernel].address
            context[self.word_of_kernel[kernel] + 1] = frame.size(product(kernel.grid))

    def _write_slot_sizes(self, slot_kinds: list[tuple[Dim, ...]], context: Pointer) -> None:
        frame = self._frame(context)
        for sizes in slot_kinds:
            context[self.word_of_slot_size[sizes]] = _slot_size(frame, sizes)

    def _write_slots(self, context: Pointer) -> None:
        """Writes the address of each slot of the arena. The threads' scratch memory comes after the last."""
        end = Var(context[abi.ARENA])
        for number, (size_word,) in table_loop([[self.word_of_slot_size[tuple(sizes)]] for sizes in self.arena.slots]):
            context[self.slot_addresses + number] = end.value
            end.value += context[size_word]
        context[abi.SCRATCH] = end.value

    def _write_steps(self, context: Pointer) -> None:
        """Fills in the scheduler's table of steps."""
        kernels = [self.word_of_kernel[step.kernel] for step in self.plan.steps]
        tasks = Var(0)
        for number, (kernel, operands) in table_loop(list(zip(kernels, self.operands_of_step, strict=True))):
            row = context + (self.step_table + number * STEP_WORDS)
            row[KERNEL], row[OPERANDS], row[FIRST_TASK] = context[kernel], (context + operands).address, tasks.value
            tasks.value += context[kernel + 1]
            row[END_TASK] = tasks.value

    def _write_operands(self, context: Pointer, *storages: Storage) -> None:
        """Writes the address of every operand that lies in one of these kinds of storage."""
        rows = []
        symbolic_offsets: list[tuple[int, Dim]] = []
        for step, first_word in zip(self.plan.steps, self.operands_of_step, strict=True):
            for word, view in enumerate(step.operands, first_word):
                if view.buffer.storage not in storages:
                    continue
                base_word, offset_bytes = self._base_address(view.buffer)
                if isinstance(view.offset, int):
                    offset_bytes += view.offset
                else:
                    symbolic_offsets.append((word, view.offset))
                rows.append((word, base_word, offset_bytes))
        for _, (target, base, offset) in table_loop(rows):
            context[target] = context[base] + offset
        self._write_in_chunks(f"{storages[0].value}_offsets", self._add_offsets, symbolic_offsets, context)

    def _add_offsets(self, offsets: list[tuple[int, Dim]], context: Pointer) -> None:
        frame = self._frame(context)
        for word, offset in offsets:
            context[word] += frame.size(offset)

    def _base_address(self, buffer: Buffer) -> tuple[int, int]:
        """The word of the context that holds an address, and the bytes from there to the buffer."""
        match buffer.storage:
            case Storage.WEIGHTS:
                return self.base_addresses.get(buffer, (abi.WEIGHTS, buffer.position))
            case Storage.INPUT:
                return self.words.inputs + buffer.position, 0
            case Storage.OUTPUT:
                return self.words.outputs + buffer.position, 0
            case Storage.ARENA:
                return self.slot_addresses + self.arena.slot_of[buffer], 0

    def _frame(self, context: Pointer, thread: Index = 0, previous_task: Index = -1) -> Frame:
        sizes = {name: context[abi.SIZES + i] for i, name in enumerate(self.symbols)}
        scratch = Pointer.at(context[abi.SCRATCH] + thread * context[abi.SCRATCH_BYTES])
        sizes[str(THREADS)] = context[abi.THREADS]
        return Frame(self.isa, sizes, scratch, fault=context + abi.FAULT, previous_task=index(previous_task))

    def _scratch_bytes(self, frame: Frame) -> Value:
        return _slot_size(frame, dict.fromkeys(kernel.scratch_bytes for kernel in self.kernels))


def _slot_size(frame: Frame, sizes: Iterable[Dim]) -> Value:
    """The largest of these sizes in bytes, rounded up to the alignment."""
    return (reduce(larger, map(frame.size, sizes), index(0)) + (ALIGNMENT - 1)) & -ALIGNMENT
