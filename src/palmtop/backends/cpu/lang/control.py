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
    """Returns the function called `name`, and writes it if the module does not have it yet.

    `body` is called with the function's arguments: so many `pointers` to int64, and then so many `integers`. A function
    is `ordered` if its body has scheduled its instructions itself, so that `Dialect.tune_cpu` could only make it
    slower.
    """
    if name not in module.globals:
        raw = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER] * pointers + [_WORD] * integers), name)
        raw.linkage = "" if exported else "internal"
        # "no-builtins" keeps loops from becoming calls to memset. It is added through `set`, because llvmlite's own
        # method refuses the attributes that it does not know.
        set.update(raw.attributes, ("noinline", "nounwind", '"no-builtins"'))
        if dialect().tune_cpu and not ordered:
            set.add(raw.attributes, f'"tune-cpu"="{dialect().tune_cpu}"')
        variables = raw.append_basic_block()  # the entry block, which holds only the allocas
        start = raw.append_basic_block()
        ir.IRBuilder(variables).branch(start)
        with writing(start):
            body(*(Pointer(x, INT64) for x in raw.args[:pointers]), *(Value(x, INT64) for x in raw.args[pointers:]))
            builder().ret_void()
    return Function(module.globals[name])


def call_indirect(address: Value, *arguments: Pointer | Index) -> None:
    """Calls the function at an address that is known only at run time."""
    raws = [_raw(argument) for argument in arguments]
    signature = ir.FunctionType(ir.VoidType(), [raw.type for raw in raws])
    builder().call(builder().inttoptr(address.raw, signature.as_pointer()), raws)


def return_() -> None:
    """Returns from the function. It must be the last statement inside a `when`."""
    builder().ret_void()


class Var:
    """A mutable local, which LLVM keeps in a register."""

    def __init__(self, initial: Index) -> None:
        initial = index(initial)
        self._slot = _allocate(initial.raw.type)
        self._dtype = initial.dtype
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(builder().load(self._slot), self._dtype)

    @value.setter
    def value(self, value: Value) -> None:
        builder().store(value.raw, self._slot)


def local_array(dtype: DType, length: int) -> Pointer:
    """An uninitialised array on the stack."""
    slot = _allocate(ir.ArrayType(llvm_type(dtype), length))
    slot.type = POINTER
    return Pointer(slot, dtype)


@contextmanager
def when(condition: Value | bool) -> Iterator[None]:
    """An `if` in the generated code."""
    with (
        builder().if_then(condition.raw if isinstance(condition, Value) else ir.IntType(1)(condition)),
        conditional_scope(),
    ):
        yield


@contextmanager
def while_(condition: Callable[[], Value]) -> Iterator[None]:
    """A `while` in the generated code. `condition` writes the test."""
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
    """Like `enumerate(rows)`, as a generated loop that reads the rows from a constant array.

    The array is named after a hash of its content, so that linked modules can share it.
    """
    if not rows:
        return
    numbers = np.array(rows, INT64)
    stored = numbers.astype(INT32) if np.abs(numbers).max() < 2**31 else numbers
    module = builder().module
    name = f"table_{xxhash.xxh3_128_hexdigest(stored.tobytes())}"
    if name not in module.globals:
        data = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), stored.nbytes), name)
        data.initializer = data.value_type(bytearray(stored.tobytes()))
        data.align = stored.itemsize
        data.linkage = "internal"
        data.global_constant = True
        data.type = POINTER
    for number in loop(0, len(rows)):
        row = Pointer(module.globals[name], stored.dtype) + number * len(rows[0])
        yield number, [row[column].to(INT64) for column in range(len(rows[0]))]


def vector_loop(length: Index, lanes: int) -> Iterator[tuple[Index, Index | None]]:
    """Covers `length` elements with vectors, and yields each one's position and its count of valid lanes.

    The body is written up to twice: in a loop over whole vectors, where the count is None, and for the partial vector
    that remains.
    """
    whole_length = length // lanes * lanes
    if isinstance(whole_length, Value) or whole_length:
        for position in loop(0, whole_length, lanes):
            yield position, None
    if isinstance(length, Value) or length % lanes:
        with when(whole_length < length):
            yield whole_length, length - whole_length


@contextmanager
def deferred_stores() -> Iterator[None]:
    """Moves the stores that are written inside it to its end, so that independent work can overlap on an in-order core.

    LLVM never moves a load above an earlier store that may alias it, which would serialise the work. The code inside
    must not branch, nor load what it has stored, except through a `Var`.
    """
    block = builder().block
    start = len(block.instructions)
    yield
    if dialect().defers_stores:
        assert builder().block is block
        block.instructions[start:] = sorted(block.instructions[start:], key=_writes_memory)


def _writes_memory(instruction: ir.Instruction) -> bool:
    is_variable = instruction.opname == "store" and isinstance(instruction.operands[1], ir.AllocaInstr)
    return bool(instruction.type == ir.VoidType()) and not is_variable


def switch(selector: Value, cases: Iterable[int]) -> Iterator[int]:
    """A `switch` in the generated code. The body is written once for each case, which it sees as a Python int."""
    done = builder().append_basic_block()
    table = builder().switch(selector.raw, done)
    for case in cases:
        builder().position_at_end(builder().append_basic_block())
        table.add_case(case, builder().block)
        with conditional_scope():
            yield case
        builder().branch(done)
    builder().position_at_end(done)


def both_ways(condition: Value) -> Iterator[bool]:
    """An `if` with an `else`. The body is written twice, and sees the condition's outcome as a Python bool."""
    for case in switch(condition.to(INT32), (0, 1)):
        yield bool(case)


def _allocate(kind: ir.Type) -> ir.Value:
    with builder().goto_entry_block():
        return builder().alloca(kind)


def _raw(argument: Pointer | Index) -> ir.Value:
    return argument.raw if isinstance(argument, Pointer) else index(argument).raw
