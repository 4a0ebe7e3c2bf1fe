"""Scalars and vectors with Python's operators.

A Python number or a scalar beside a vector is broadcast to its lanes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from llvmlite import ir

from palmtop.backends.cpu.lang.builder import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    INT16,
    INT32,
    INT64,
    builder,
    call_intrinsic,
    dialect,
    emit_once,
    llvm_type,
    type_suffix,
)
from palmtop.graph import DType

T = TypeVar("T")
_INDEX = llvm_type(INT64)


def _once_for_indices(write: Callable[[Value, Operand], Value]) -> Callable[[Value, Operand], Value]:
    """Makes an operator reuse its earlier results on int64 scalars, since address arithmetic is very repetitive."""

    def apply(self: Value, other: Operand) -> Value:
        if self.raw.type is not _INDEX:
            return write(self, other)
        other_key = (other.raw, other.dtype) if isinstance(other, Value) else other
        key = write, self.raw, self.dtype, other_key
        return emit_once(key, lambda: write(self, other))

    return apply


def _arithmetic(
    signed: str, unsigned: str, floating: str = "", *, flip: bool = False, neutral: int | None = None
) -> Callable[[Value, Operand], Value]:
    """An operator, from LLVM's instruction for each kind of type.

    `flip` swaps the operands, and `neutral` is its identity.
    """

    @_once_for_indices
    def apply(self: Value, other: Operand) -> Value:
        if isinstance(other, int) and other == neutral and self.dtype.kind == "i":
            return self
        left, right = unify(other, self) if flip else unify(self, other)
        instruction = {"i": signed, "f": floating}.get(left.dtype.kind, unsigned)
        return Value(getattr(builder(), instruction)(left.raw, right.raw), left.dtype)

    return apply


def _comparison(relation: str) -> Callable[[Value, Operand], Value]:
    @_once_for_indices
    def apply(self: Value, other: Operand) -> Value:
        left, right = unify(self, other)
        compare = getattr(builder(), {"i": "icmp_signed", "f": "fcmp_ordered"}.get(left.dtype.kind, "icmp_unsigned"))
        return Value(compare(relation, left.raw, right.raw), BOOL)

    return apply


class Value:
    """A number or a vector of numbers in the generated code. `//` and `%` round toward zero, as hardware does."""

    def __init__(self, raw: ir.Value, dtype: DType) -> None:
        self.raw, self.dtype = raw, dtype
        self.lanes: int = raw.type.count if isinstance(raw.type, ir.VectorType) else 1

    __add__ = __radd__ = _arithmetic("add", "add", "fadd", neutral=0)
    __mul__ = __rmul__ = _arithmetic("mul", "mul", "fmul", neutral=1)
    __sub__ = _arithmetic("sub", "sub", "fsub", neutral=0)
    __rsub__ = _arithmetic("sub", "sub", "fsub", flip=True)
    __truediv__ = _arithmetic("", "", "fdiv")
    __rtruediv__ = _arithmetic("", "", "fdiv", flip=True)
    __floordiv__ = _arithmetic("sdiv", "udiv", neutral=1)
    __rfloordiv__ = _arithmetic("sdiv", "udiv", flip=True)
    __mod__ = _arithmetic("srem", "urem")
    __and__ = _arithmetic("and_", "and_")
    __or__ = _arithmetic("or_", "or_")
    __xor__ = _arithmetic("xor", "xor")
    __lshift__ = _arithmetic("shl", "shl")
    __rshift__ = _arithmetic("ashr", "lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")

    def __neg__(self) -> Value:
        return Value(builder().fneg(self.raw), self.dtype) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ const(np.invert(np.zeros((), self.dtype)), self.dtype)

    def __abs__(self) -> Value:
        return unary("fabs", self) if self.dtype.kind == "f" else select(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known while generating: use `when` or `select`")

    def to(self, dtype: DType) -> Value:
        """Converts the number to another type. A float that is too large for an integer type saturates."""
        if dtype == self.dtype:
            return self
        if {FLOAT16, BFLOAT16} & {dtype, self.dtype} and FLOAT32 not in (dtype, self.dtype):
            return self.to(FLOAT32).to(dtype)  # processors convert 16-bit floats only to and from float32
        if dtype == BOOL:
            return ~self.equals(0)
        convert = dialect().convert_half
        if convert and FLOAT16 in (dtype, self.dtype):
            return cast(Value, convert(self))
        if self.dtype == BFLOAT16:
            return (self.bits(INT16).to(INT32) << 16).bits(FLOAT32)
        target = llvm_type(dtype, self.lanes)
        grows = self.dtype == BOOL or dtype.itemsize > self.dtype.itemsize
        signed = self.dtype.kind == "i"
        if self.dtype.kind == "f" and dtype.kind in "iu":
            name = "llvm.fptosi.sat" if dtype.kind == "i" else "llvm.fptoui.sat"  # a plain cast may give poison
            suffixes = f"{type_suffix(dtype, self.lanes)}.{type_suffix(self.dtype, self.lanes)}"
            return Value(call_intrinsic(f"{name}.{suffixes}", target, self.raw), dtype)
        if self.dtype.kind == "f":
            instruction = "fpext" if grows else "fptrunc"
        elif dtype.kind == "f":
            instruction = "sitofp" if signed else "uitofp"
        else:
            instruction = ("sext" if signed else "zext") if grows else "trunc"
        return Value(getattr(builder(), instruction)(self.raw, target), dtype)

    def bits(self, dtype: DType) -> Value:
        """A bitcast: the same bits read as another type, in as many lanes as they fill."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return Value(builder().bitcast(self.raw, llvm_type(dtype, lanes)), dtype)

    def splat(self, lanes: int) -> Value:
        """Broadcasts a scalar to so many lanes."""
        if self.lanes == lanes:
            return self
        assert self.lanes == 1, f"cannot spread {self.lanes} lanes over {lanes}"
        one = builder().insert_element(ir.VectorType(self.raw.type, 1)(ir.Undefined), self.raw, const(0, INT32).raw)
        return Value(one, self.dtype).shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], other: Value | None = None) -> Value:
        """A vector of the lanes that `order` lists. The lanes of `other` are numbered after this vector's."""
        second = self if other is None else other
        return Value(builder().shuffle_vector(self.raw, second.raw, const(order, INT32).raw), self.dtype)

    def lane(self, number: int) -> Value:
        return Value(builder().extract_element(self.raw, const(number, INT32).raw), self.dtype)


Operand: TypeAlias = Value | float
Index: TypeAlias = Value | int
"""A count or position, which may already be known while generating."""


def const(number: Any, dtype: DType, lanes: int = 1) -> Value:
    """A number, repeated over `lanes`, or a sequence with one number for each lane."""
    if type(number) is int and lanes == 1 and dtype == INT64:  # the usual case, for which NumPy is slow
        return Value(ir.Constant(_INDEX, number), dtype)
    array = np.asarray(number).astype(dtype)
    numbers = array.astype(np.uint8 if dtype == BOOL else dtype).ravel().tolist() * lanes
    raw = llvm_type(dtype, len(numbers))(numbers if len(numbers) > 1 else numbers[0])
    is_pooled = dialect().jit_compiled and dtype == FLOAT32 and len(numbers) > 1 and array.any()
    return Value(_from_memory(raw, f"constant_{array.tobytes().hex()}_{lanes}") if is_pooled else raw, dtype)


def _from_memory(constant: ir.Constant, name: str) -> ir.Value:
    """Loads a constant vector from a global, since a browser would build it with four instructions.

    The global is not marked as constant, or LLVM would fold the load away.
    """
    module = builder().module
    if name not in module.globals:
        ir.GlobalVariable(module, constant.type, name).initializer = constant
    return builder().load(module.globals[name])


def index(position: Index) -> Value:
    return position if isinstance(position, Value) else const(position, INT64)


def iota(lanes: int, dtype: DType = INT32) -> Value:
    """The vector 0, 1, 2, ..."""
    return const(range(lanes), dtype)


def unify(*operands: Operand) -> list[Value]:
    """Brings the operands to one type and width. If all are Python numbers, the type is int64 or float32."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    default = INT64 if isinstance(operands[0], int) else FLOAT32
    dtype = values[0].dtype if values else default
    assert all(value.dtype == dtype for value in values), f"mixed types: {[value.dtype for value in values]}"
    lanes = max((value.lanes for value in values), default=1)
    return [x.splat(lanes) if isinstance(x, Value) else const(x, dtype, lanes) for x in operands]


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    left, right = unify(if_true, if_false)
    lanes = max(condition.lanes, left.lanes)
    if dialect().jit_compiled and left.dtype.kind == "f" and left.dtype != FLOAT16 and condition.lanes > 1:
        left = _disguised(left.splat(lanes))  # or LLVM may make it a relaxed minimum, which loses track of NaN
    if left.raw.type is _INDEX and lanes == 1:
        raws = condition.raw, left.raw, right.raw
        return Value(emit_once((select, *raws), lambda: builder().select(*raws)), left.dtype)
    return Value(builder().select(condition.raw, left.splat(lanes).raw, right.splat(lanes).raw), left.dtype)


def larger(x: Operand, limit: Operand) -> Value:
    """The maximum, in one instruction. A NaN in `x` is kept, but one in `limit` may not be."""
    return _extreme("maximum", operator.gt, *unify(x, limit))


def smaller(x: Operand, limit: Operand) -> Value:
    """The minimum, in one instruction. A NaN in `x` is kept, but one in `limit` may not be."""
    return _extreme("minimum", operator.lt, *unify(x, limit))


def _extreme(name: str, beyond: Callable[[Value, Value], Value], x: Value, limit: Value) -> Value:
    if x.dtype == FLOAT32 and dialect().has_nan_keeping_maximum:
        return intrinsic(f"llvm.{name}.{type_suffix(x.dtype, x.lanes)}", x.dtype, x.lanes, x, limit)
    if x.dtype == FLOAT32 and x.lanes == 4 and dialect().min_max_intrinsic:
        return intrinsic(dialect().min_max_intrinsic.format(name[:3]), x.dtype, x.lanes, x, limit)
    return select(beyond(limit, x), limit, x)


def _disguised(vector: Value) -> Value:
    """The same vector, passed through pins so that LLVM cannot see where it came from."""
    register_lanes = 16 // vector.dtype.itemsize
    if vector.lanes > register_lanes:
        return concat([_disguised(half) for half in halves(vector)])
    return pinned(vector.shuffle([lane % vector.lanes for lane in range(register_lanes)])).shuffle(range(vector.lanes))


def pinned(vector: Value) -> Value:
    """The same vector, passed through an empty piece of inline assembly, which costs nothing at run time.

    LLVM keeps pins, loads and stores in the order in which they were written, so pins let a kernel schedule its own
    instructions.
    """
    signature = ir.FunctionType(vector.raw.type, [vector.raw.type])
    raw = builder().asm(signature, "", f"={dialect().vector_register},0", [vector.raw], side_effect=True)
    return Value(raw, vector.dtype)


def intrinsic(name: str, dtype: DType, lanes: int, *arguments: Value) -> Value:
    return Value(call_intrinsic(name, llvm_type(dtype, lanes), *(argument.raw for argument in arguments)), dtype)


def unary(name: str, x: Value) -> Value:
    """Applies one of LLVM's functions that every target computes in line, such as `sqrt` or `floor`."""
    return intrinsic(f"llvm.{name}.{type_suffix(x.dtype, x.lanes)}", x.dtype, x.lanes, x)


def fma(x: Operand, y: Operand, addend: Operand) -> Value:
    """x * y + addend, rounded once where the processor can."""
    first, *others = unify(x, y, addend)
    return intrinsic(f"llvm.fmuladd.{type_suffix(first.dtype, first.lanes)}", first.dtype, first.lanes, first, *others)


def tree_reduce(combine: Callable[[T, T], T], items: Sequence[T]) -> T:
    """Combines the items in a balanced tree, which has a shorter chain of dependencies than a left fold."""
    half = len(items) // 2
    return combine(tree_reduce(combine, items[:half]), tree_reduce(combine, items[half:])) if half else items[0]


def halves(vector: Value) -> tuple[Value, Value]:
    half = vector.lanes // 2
    return vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half))


def interleaving(vectors: int, lanes: int) -> list[int]:
    """The order that takes the first lane of each of several joined vectors, then the second of each, and so on."""
    return [vector * lanes + lane for lane in range(lanes) for vector in range(vectors)]


def interleave(vectors: Sequence[Value]) -> Value:
    return concat(vectors).shuffle(interleaving(len(vectors), vectors[0].lanes))


def reduce_lanes(combine: Callable[[Value, Value], Value], vector: Value) -> Value:
    """A horizontal reduction: combines the lanes of a vector into a scalar."""
    while vector.lanes > 2:
        vector = combine(*halves(vector))
    return combine(vector.lane(0), vector.lane(1)) if vector.lanes == 2 else vector


def reduce_each(combine: Callable[[Value, Value], Value], vectors: Sequence[Value]) -> Value:
    """Reduces as many vectors as there are lanes. Lane i of the result is the horizontal reduction of vector i."""
    evens_and_odds = [range(first, 2 * len(vectors), 2) for first in (0, 1)]
    return tree_reduce(lambda left, right: combine(*(left.shuffle(order, right) for order in evens_and_odds)), vectors)


def concat(parts: Sequence[Value]) -> Value:
    """Concatenates vectors of equal length. Their number must be a power of two."""
    return tree_reduce(lambda left, right: left.shuffle(range(2 * left.lanes), right), parts)


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Transposes a square matrix, given as one vector a row, by swapping ever larger blocks across its diagonal."""
    rows = list(rows)
    lanes = len(rows)
    for step in (1 << bit for bit in range(lanes.bit_length() - 1)):
        upper = [lanes + lane - step if lane & step else lane for lane in range(lanes)]
        lower = [lane + step for lane in upper]
        rows = [
            rows[i - step].shuffle(lower, rows[i]) if i & step else rows[i].shuffle(upper, rows[i + step])
            for i in range(lanes)
        ]
    return rows
