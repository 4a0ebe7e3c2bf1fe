"""Runs compiled code in this process. It imports none of the compiler, so a cached model starts quickly."""

import ctypes
import math
import mmap
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import numpy.typing as npt
from numpy import empty

from palmtop.backends.backend import Executable, Span
from palmtop.backends.cache import Artifact
from palmtop.backends.cpu import abi
from palmtop.backends.cpu.machine import LoadedCode
from palmtop.backends.cpu.runtime.outputs import MIN_RECYCLED, Recycler
from palmtop.backends.cpu.runtime.pool import Pool
from palmtop.backends.signature import index_error
from palmtop.errors import InputError

HUGE_PAGE = 2 << 20
_DATA_FIELD = object.__basicsize__  # NumPy's ABI puts the pointer to an array's data first
_word_at = ctypes.c_int64.from_address


class CpuExecutable(Executable):
    def __init__(self, artifact: Artifact, threads: int) -> None:
        code = LoadedCode(bytes(artifact.sections["code"]))
        self._measure, self._run, self._work = (code.function(name, 2) for name in (abi.MEASURE, abi.RUN, abi.WORK))
        self._prepare = code.function(abi.PREPARE, 1)
        self._sections = artifact.sections
        self._threads = threads
        self._outputs = [(np.dtype(dtype), rank) for dtype, rank in artifact.manifest["outputs"]]
        self._lookups = artifact.manifest["lookups"]
        self._offsets = abi.Context(*artifact.manifest["context"])
        self._context = (ctypes.c_int64 * self._offsets.length)()
        self._context[abi.THREADS] = threads
        self._context[abi.WEIGHTS] = _address(np.frombuffer(self._sections["weights"], np.uint8))
        self._arena = np.empty(0, np.uint8)
        self._start_threads()

    def run(self, inputs: Sequence[npt.NDArray[Any]], sizes: Sequence[int]) -> list[npt.NDArray[Any]]:
        if self._pool.process != os.getpid():  # a forked child has no workers, and its lock may be held
            self._start_threads()
        with self._lock:
            self._pool.wake()
            context = self._context
            try:
                if sizes != self._sizes:
                    self._resize(sizes)
                outputs = [allocate() for allocate in self._output_allocators]
            except (MemoryError, OSError, OverflowError, ValueError):
                raise InputError("There is not enough memory for inputs this large. Use a smaller batch.") from None
            for word, array in enumerate((*inputs, *outputs), self._offsets.inputs):
                context[word] = _address(array)
            self._run(*self._arguments)
            if context[abi.FAULT]:
                lookup, value, rows = context[abi.FAULT : abi.FAULT + 3]
                raise index_error(*self._lookups[lookup - 1], value=value, rows=rows)
        return outputs

    def trace(self, inputs: Sequence[npt.NDArray[Any]], sizes: Sequence[int]) -> list[Span]:
        layers = self._layer_of_each_step
        stamps = np.zeros((len(layers) + 1, 2), np.int64)
        with self._lock:
            self._pool.stamp_into(_address(stamps))
            try:
                self.run(inputs, sizes)
            finally:
                self._pool.stamp_into(0)
        ends = ((stamps - stamps[0]) @ [1, 1e-9]).tolist()  # each stamp is seconds and nanoseconds
        return [Span(*layer, start, end - start) for layer, start, end in zip(layers, ends, ends[1:], strict=False)]

    @cached_property
    def _layer_of_each_step(self) -> list[tuple[str, str]]:
        from palmtop.backends.layer_table import SECTION, LayerTable

        layer_table = LayerTable.from_section(self._sections[SECTION])
        return [layer_table.layers[number][:2] for number in layer_table.steps]

    def close(self) -> None:
        with self._lock:
            self._pool.close()

    def _start_threads(self) -> None:
        self._sizes: Sequence[int] | None = None
        self._lock = threading.RLock()
        self._pool = Pool(self._work, self._threads, self._context)
        self._arguments = ctypes.c_int64(ctypes.addressof(self._context)), ctypes.c_int64(self._pool.address)

    def _resize(self, sizes: Sequence[int]) -> None:
        """Prepare the generated code, the arena and the outputs' allocators for new values of the symbols."""
        self._sizes = None
        self._context[abi.SIZES : self._offsets.inputs] = list(sizes)
        measured = (ctypes.c_int64 * (sum(rank for _, rank in self._outputs) + 1))()
        self._measure(ctypes.addressof(self._context), ctypes.addressof(measured))
        dims = iter(measured)
        self._output_allocators = [
            _output_allocator(tuple(next(dims) for _ in range(rank)), dtype) for dtype, rank in self._outputs
        ]
        arena_bytes = next(dims)
        if arena_bytes < 0:
            raise MemoryError
        if arena_bytes > len(self._arena):
            self._arena = _allocate_arena(arena_bytes)
            self._context[abi.ARENA] = _address(self._arena)
        self._prepare(ctypes.addressof(self._context))
        self._sizes = sizes


def _output_allocator(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], npt.NDArray[Any]]:
    is_large = math.prod(shape) * dtype.itemsize >= MIN_RECYCLED
    return Recycler(shape, dtype) if is_large else partial(empty, shape, dtype)


def _allocate_arena(size: int) -> npt.NDArray[np.uint8]:
    """Allocate whole huge pages, which also spread a large buffer evenly over the cache's sets."""
    memory = mmap.mmap(-1, size + -size % HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # only Linux has them, and not every kernel
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


def _address(array: npt.NDArray[Any]) -> int:
    """The address of an array's data, read as `PyArray_DATA` does. `array.ctypes` would cost a microsecond."""
    return _word_at(id(array) + _DATA_FIELD).value
