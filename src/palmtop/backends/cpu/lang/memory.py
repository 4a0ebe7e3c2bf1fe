"""Typed pointers. Offsets count elements, and no access assumes more than an element's alignment."""

from __future__ import annotations

from llvmlite import ir

from palmtop.backends.cpu.lang.builder import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    INT16,
    INT32,
    INT64,
    POINTER,
    UINT8,
    builder,
    call_intrinsic,
    dialect,
    llvm_type,
    type_suffix,
)
from palmtop.backends.cpu.lang.values import Index, Value, const, index, iota
from palmtop.graph import DType

_AVX512_LANES = 16
"""With AVX-512, LLVM 22 merges the narrowing of integers into a masked store, and then forgets to narrow them if it can
see that the mask has only one lane. So the masks of integer stores this wide are hidden from it."""


class Pointer:
    """An address and the type of the elements there.

    A vector access may take a `count`. Only that many leading lanes then touch memory, and the others load as zero.
    """

    def __init__(self, raw: ir.Value, dtype: DType) -> None:
        self.raw, self.dtype = raw, dtype
        self._stored = {BOOL: UINT8, FLOAT16: INT16, BFLOAT16: INT16}.get(dtype, dtype)

    @staticmethod
    def at(address: Value, dtype: DType = UINT8) -> Pointer:
        return Pointer(builder().inttoptr(address.raw, POINTER), dtype)

    @property
    def address(self) -> Value:
        return Value(builder().ptrtoint(self.raw, llvm_type(INT64)), INT64)

    def cast(self, dtype: DType) -> Pointer:
        return Pointer(self.raw, dtype)

    def __add__(self, elements: Index) -> Pointer:
        # WebAssembly folds a constant offset into a load or store only if the sum is known not to wrap around.
        is_in_bounds = dialect().jit_compiled and isinstance(elements, int) and elements > 0
        address = builder().gep(
            self.raw, [index(elements).raw], inbounds=is_in_bounds, source_etype=llvm_type(self._stored)
        )
        return Pointer(address, self.dtype)

    def opaque(self) -> Pointer:
        """The same address, hidden from LLVM, so that offsets from it stay immediates of their loads and stores."""
        signature = ir.FunctionType(POINTER, [POINTER])
        return Pointer(builder().asm(signature, "", "=r,0", [self.raw], False), self.dtype)

    def __getitem__(self, position: Index) -> Value:
        return (self + position).load()

    def __setitem__(self, position: Index, value: Value | float) -> None:
        (self + position).store(value if isinstance(value, Value) else const(value, self.dtype))

    def load(self, lanes: int = 1, count: Index | None = None, stride: Index = 1) -> Value:
        """Loads `lanes` elements that are `stride` apart. A stride of zero broadcasts one element."""
        if isinstance(stride, Value) or stride not in (0, 1):
            return self.gather(iota(lanes, INT64) * stride, count)
        if stride == 0:
            return self.load().splat(lanes)
        vector = llvm_type(self._stored, lanes)
        mask = _mask(lanes, count)
        if mask is None:
            return self._from_stored(builder().load(self.raw, typ=vector, align=self.dtype.itemsize))
        name = f"llvm.masked.load.{type_suffix(self._stored, lanes)}.p0"
        return self._from_stored(call_intrinsic(name, vector, self.raw, mask, vector(None)))

    def store(self, value: Value, count: Index | None = None, stride: Index = 1) -> None:
        """Converts `value` to the pointer's type, and stores its lanes `stride` elements apart."""
        value = value.to(self.dtype)
        stored = (value.to(UINT8) if self.dtype == BOOL else value.bits(self._stored)).raw
        lanes = value.lanes
        suffix = type_suffix(self._stored, lanes)
        if isinstance(stride, Value) or stride != 1:
            addresses = self._addresses(iota(lanes, INT64) * stride)
            mask = _mask(lanes, count) or const(True, BOOL, lanes).raw
            call_intrinsic(f"llvm.masked.scatter.{suffix}.v{lanes}p0", ir.VoidType(), stored, addresses, mask)
            return
        mask = _mask(lanes, count, hidden=self._stored.kind in "iu" and lanes >= _AVX512_LANES)
        if mask:
            call_intrinsic(f"llvm.masked.store.{suffix}.p0", ir.VoidType(), stored, self.raw, mask)
        else:
            builder().store(stored, self.raw, align=self.dtype.itemsize)

    def store_nontemporal(self, value: Value) -> None:
        """Stores a whole vector past the caches, without first fetching its line.

        The address must be aligned to its size.
        """
        store = builder().store(value.raw, self.raw, align=value.lanes * value.dtype.itemsize)
        store.set_metadata("nontemporal", builder().module.add_metadata([const(1, INT32).raw]))

    def gather(self, offsets: Value, count: Index | None = None) -> Value:
        lanes = offsets.lanes
        vector = llvm_type(self._stored, lanes)
        mask = _mask(lanes, count) or const(True, BOOL, lanes).raw
        name = f"llvm.masked.gather.{type_suffix(self._stored, lanes)}.v{lanes}p0"
        return self._from_stored(call_intrinsic(name, vector, self._addresses(offsets), mask, vector(None)))

    def prefetch(self, level: int) -> None:
        """Starts bringing this line into the cache of this `level`. Any address is safe."""
        read, locality, data = (const(number, INT32).raw for number in (0, 4 - level, 1))
        call_intrinsic("llvm.prefetch.p0", ir.VoidType(), self.raw, read, locality, data)

    def acquire(self) -> Value:
        """An atomic load, after which this thread sees all that was written before the matching `release`."""
        return Value(builder().load_atomic(self.raw, "acquire", 8, typ=llvm_type(INT64)), INT64)

    def release(self, value: Index) -> None:
        builder().store_atomic(index(value).raw, self._typed(), "release", 8)

    def atomic_add(self, amount: Index) -> None:
        builder().atomic_rmw("add", self._typed(), index(amount).raw, "acq_rel")

    def compare_and_swap(self, expected: Index, value: Index) -> Value:
        """Atomically stores `value` if `expected` is there, and returns whether it was."""
        outcome = builder().cmpxchg(self._typed(), index(expected).raw, index(value).raw, "acq_rel", "acquire")
        return Value(builder().extract_value(outcome, 1), BOOL)

    def _typed(self) -> ir.Value:
        """This pointer as an LLVM typed pointer, which llvmlite's atomics require."""
        return builder().inttoptr(self.address.raw, llvm_type(self.dtype).as_pointer())

    def _addresses(self, offsets: Value) -> ir.Value:
        addresses = (self + offsets).raw
        addresses.type = ir.VectorType(POINTER, offsets.lanes)  # llvmlite assumes that an address is a scalar
        return addresses

    def _from_stored(self, raw: ir.Value) -> Value:
        value = Value(raw, self._stored)
        return value.to(BOOL) if self.dtype == BOOL else value.bits(self.dtype)


def release_fence() -> None:
    """Makes all earlier stores visible before any later one. A `release` promises that only for its own store."""
    builder().fence("release")


def _mask(lanes: int, count: Index | None, *, hidden: bool = False) -> ir.Value | None:
    """The mask of the first `count` lanes, or None if that is all of them. A `hidden` count is opaque to LLVM."""
    if count is None or (isinstance(count, int) and count >= lanes):
        return None
    if hidden:
        count = Pointer.at(index(count).to(INT64)).opaque().address
    return (iota(lanes) < (count.to(INT32) if isinstance(count, Value) else count)).raw
