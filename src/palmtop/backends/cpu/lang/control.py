"""Functions, variables, branches and loops."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import xxhash
from llvmlite import ir

from palmtop.backends.cpu.lang.builder import (
    INT32,
    INT64,
    POINTER,
    builder,
    conditional_scope,
    dialect,
    llvm_type,
    writing,
)
from palmtop.backends.cpu.lang.memory import Pointer
from palmtop.backends.cpu.lang.values import Index, Value, index
from palmtop.graph import DType

_WORD = llvm_type(INT64)


@dataclass(frozen=True)
class Function:
    """Every generated function takes pointers, then int64s, and returns nothing."""

    raw: ir.Function

    def __call__(self, *arguments: Pointer | Index) -> None:
        builder().call(self.raw, [_raw(argument) for argument in arguments])

    @property
    def address(self) -> Value:
        return Pointer(self.raw, INT64).address


def function(
    module: ir.Module,
    name: str,
    body: Callable[..., None],
    pointers: int,
    integers: int = 0,
    *,
    exported: bool = False,
    ordered: bool = False,
) -> Function:
    """The function called `name`. The first time it is asked for, `body` writes it, given pointers to int64.

    One that is already `ordered`, instruction by instruction, would only lose by `Dialect.tune_cpu`.
    """
    if name not in module.globals:
        raw = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER] * pointers + [_WORD] * integers), name)
        raw.linkage = "" if exported else "internal"
        # llvmlite refuses attributes that it has no name for. This one keeps loops from becoming calls to memset.
        set.update(raw.attributes, ("noinline", "nounwind", '"no-builtins"'))
        if dialect().tune_cpu and not ordered:
            set.add(raw.attributes, f'"tune-cpu"="{dialect().tune_cpu}"')
        variables, start = raw.append_basic_block(), raw.append_basic_block()
        ir.IRBuilder(variables).branch(start)
        with writing(start):
            body(*(Pointer(x, INT64) for x in raw.args[:pointers]), *(Value(x, INT64) for x in raw.args[pointers:]))
            builder().ret_void()
    return Function(module.globals[name])


def call_indirect(address: Value, *arguments: Pointer | Index) -> None:
    raws = [_raw(argument) for argument in arguments]
    signature = ir.FunctionType(ir.VoidType(), [raw.type for raw in raws])
    builder().call(builder().inttoptr(address.raw, signature.as_pointer()), raws)


def return_() -> None:
    """Return from the function. Only the last statement of a `when` may do so."""
    builder().ret_void()


class Var:
    """A mutable local, which LLVM keeps in a register."""

    def __init__(self, initial: Index) -> None:
        initial = index(initial)
        self._slot, self._dtype = _allocate(initial.raw.type), initial.dtype
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(builder().load(self._slot), self._dtype)

    @value.setter
    def value(self, value: Value) -> None:
        builder().store(value.raw, self._slot)


def local_array(dtype: DType, length: int) -> Pointer:
    slot = _allocate(ir.ArrayType(llvm_type(dtype), length))
    slot.type = POINTER
    return Pointer(slot, dtype)


@contextmanager
def when(condition: Value | bool) -> Iterator[None]:
    with (
        builder().if_then(condition.raw if isinstance(condition, Value) else ir.IntType(1)(condition)),
        conditional_scope(),
    ):
        yield


@contextmanager
def while_(condition: Callable[[], Value]) -> Iterator[None]:
    test, body, done = (builder().append_basic_block() for _ in range(3))
    builder().branch(test)
    builder().position_at_end(test)
    builder().cbranch(condition().raw, body, done)
    builder().position_at_end(body)
    with conditional_scope():
        yield
    builder().branch(test)
    builder().position_at_end(done)


def loop(start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
    """Like `range`, in the generated code: the Python body runs once."""
    counter = Var(start)
    with while_(lambda: counter.value < stop):
        position = counter.value
        yield position
        counter.value = position + step


def table_loop(rows: Sequence[Sequence[int]]) -> Iterator[tuple[Value, list[Value]]]:
    """Like `enumerate`, in a loop over constant data. It is named by its content, so modules can share it."""
    if not rows:
        return
    numbers = np.array(rows, INT64)
    stored = numbers.astype(INT32) if np.abs(numbers).max() < 2**31 else numbers
    module, name = builder().module, f"table_{xxhash.xxh3_128_hexdigest(stored.tobytes())}"
    if name not in module.globals:
        data = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), stored.nbytes), name)
        data.initializer, data.align = data.value_type(bytearray(stored.tobytes())), stored.itemsize
        data.linkage, data.global_constant, data.type = "internal", True, POINTER
    for number in loop(0, len(rows)):
        row = Pointer(module.globals[name], stored.dtype) + number * len(rows[0])
        yield number, [row[column].to(INT64) for column in range(len(rows[0]))]


def vector_loop(length: Index, lanes: int) -> Iterator[tuple[Index, Index | None]]:
    """Covers `length` elements with (position, count): a loop over whole vectors, then the part of one left over."""
    whole = length // lanes * lanes
    if isinstance(whole, Value) or whole:
        for position in loop(0, whole, lanes):
            yield position, None
    if isinstance(length, Value) or length % lanes:
        with when(whole < length):
            yield whole, length - whole


@contextmanager
def deferred_stores() -> Iterator[None]:
    """Lets the work on a few vectors overlap, for a core that cannot start one while another waits.

    LLVM keeps each load behind every earlier store, so the stores written inside are put off until the end. The code
    must not branch, nor load what it has stored, except through a `Var`.
    """
    block, start = builder().block, len(builder().block.instructions)
    yield
    if dialect().defers_stores:
        assert builder().block is block
        block.instructions[start:] = sorted(block.instructions[start:], key=_writes_memory)


def _writes_memory(instruction: ir.Instruction) -> bool:
    is_variable = instruction.opname == "store" and isinstance(instruction.operands[1], ir.AllocaInstr)
    return bool(instruction.type == ir.VoidType()) and not is_variable


def switch(selector: Value, cases: Iterable[int]) -> Iterator[int]:
    """Writes the body once for each case, as a number. The selector picks which one runs."""
    done = builder().append_basic_block()
    table = builder().switch(selector.raw, done)
    for case in cases:
        builder().position_at_end(builder().append_basic_block())
        table.add_case(case, builder().block)
        with conditional_scope():
            yield case
        builder().branch(done)
    builder().position_at_end(done)


def _allocate(kind: ir.Type) -> ir.Value:
    with builder().goto_entry_block():
        return builder().alloca(kind)


def _raw(argument: Pointer | Index) -> ir.Value:
    return argument.raw if isinstance(argument, Pointer) else index(argument).raw
