"""Replays a plan on an adapter. It imports none of the compiler, so a cached model starts quickly."""

from __future__ import annotations

import mmap
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from palmtop.backends.backend import Executable, Span
from palmtop.backends.cache import Artifact
from palmtop.backends.shaders.hosts import Adapter, Launch, refuse_fork
from palmtop.backends.shaders.plan import FAULT_WORDS, LOOP_FAULT, MAX_SIZE, Port, ShaderPlan
from palmtop.backends.signature import index_error
from palmtop.errors import InputError, PalmtopError
from palmtop.size_steps import evaluate_sizes

if TYPE_CHECKING:
    from palmtop.graph import Array

_NO_FAULT = np.zeros(4 * FAULT_WORDS, np.uint8)
_UPLOAD_BYTES = 16 << 20
"""A driver copies data before it uploads it. Waiting after this many bytes bounds the memory of those copies."""


class ShaderExecutable(Executable):
    def __init__(self, artifact: Artifact, adapter: Adapter) -> None:
        self._plan: ShaderPlan = artifact.manifest["plan"]
        self._adapter = adapter
        self._layer_table = artifact.sections["layer_table"]
        self._lock = threading.Lock()
        self._device = device = adapter.open()
        self._symbols: Sequence[int] | None = None
        self._fault_is_zero = False  # true after a run that succeeded, so the next need not clear it
        self._bindings: list[Any] | None = None
        self._buffers: dict[int, Any] = {}
        self._capacity: dict[int, int] = {}  # the allocated bytes of each buffer
        with device.errors():
            self._shaders = device.compile(self._plan["shaders"])
            self._uniform = device.allocate(self._plan["uniform_bytes"], uniform=True)
            self._upload(artifact.sections["weights"])

    def run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        with self._exclusive_run(sizes) as outputs:
            for row in self._first_rows:
                self._write(inputs, row)
                self._device.submit()
                self._read(outputs, row)
        return outputs

    def trace(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Span]:
        """Time each step. If the batch runs in slices, a step's start and duration are summed over them."""
        with self._exclusive_run(sizes) as outputs:
            times = np.sum([self._time_slice(inputs, outputs, row) for row in self._first_rows], axis=0).tolist()
            steps = [0, *(number + 1 for number in self._launched), -1]
        return [Span(*self._layer_of_each_step[step], *time) for step, time in zip(steps, times, strict=True)]

    @property
    def details(self) -> dict[str, str]:
        return {"adapter": self._adapter.title, "driver": self._adapter.driver}

    def close(self) -> None:
        with self._lock:
            self._buffers = {}
            self._shaders = []
            self._bindings = None
            self.__dict__.pop("_device", None)

    @contextmanager
    def _exclusive_run(self, symbols: Sequence[int]) -> Iterator[list[Array]]:
        """Take the lock, prepare the buffers for these symbols, and yield empty arrays for the outputs."""
        refuse_fork()
        with self._lock:
            if not hasattr(self, "_device"):
                raise PalmtopError("This model is closed. Compile it again to run it.")
            with self._device.errors():
                if symbols != self._symbols:
                    self._resize(symbols)
                try:
                    outputs = [np.empty(shape, dtype) for shape, dtype in self._output_types]
                except MemoryError as error:
                    raise InputError(f"The outputs do not fit in memory ({error}). Use a smaller batch.") from None
                yield outputs

    def _time_slice(self, inputs: Sequence[Array], outputs: Sequence[Array], row: int) -> list[tuple[float, float]]:
        """The start and duration of the upload, of each dispatch, and of the read-back.

        The GPU times the dispatches. A plain run overlaps the two transfers with them, but this waits for each.
        """
        start = perf_counter()
        self._write(inputs, row)
        self._device.wait()
        uploaded = perf_counter() - start
        times = [(0.0, uploaded), *((uploaded + began, max(ended - began, 0)) for began, ended in self._device.time())]
        start = perf_counter()
        self._read(outputs, row)
        return [*times, (sum(times[-1]), perf_counter() - start)]

    def _upload(self, section: memoryview) -> None:
        def flush() -> None:
            self._device.wait()
            if section.readonly and isinstance(section.obj, mmap.mmap):  # a file, whose pages need not stay in memory
                section.obj.madvise(mmap.MADV_DONTNEED)

        weights = np.frombuffer(section, np.uint8)
        pending = 0
        for number, buffer in enumerate(self._plan["buffers"]):
            if buffer["weights"]:
                offset, length = buffer["weights"]
                self._capacity[number] = self._plan["sizes"][buffer["bytes"]][1]
                self._buffers[number] = self._device.allocate(self._capacity[number])
                self._device.write(self._buffers[number], weights[offset : offset + length])
                pending += length
                if pending > _UPLOAD_BYTES:
                    flush()
                    pending = 0
        flush()

    def _resize(self, symbols: Sequence[int]) -> None:
        plan = self._plan
        device = self._device
        self._symbols = None  # until every step below has succeeded
        whole = evaluate_sizes(plan["sizes"], symbols)
        self._output_types = [([whole[i] for i in x["shape"]], np.dtype(x["dtype"])) for x in plan["outputs"]]
        sizes, self._first_rows = self._slice_batch(symbols, whole)
        self._sizes = sizes
        for number, size in enumerate(sizes[buffer["bytes"]] for buffer in plan["buffers"]):
            if size > self._capacity.get(number, 0):
                self._bindings = None
                self._buffers[number] = device.allocate(size)
                self._capacity[number] = size
        if self._bindings is None:
            self._bindings = [
                device.bind(self._shaders[x["shader"]], [self._uniform, *(self._buffers[i] for i in x["buffers"])])
                for x in plan["dispatches"]
            ]
        device.write(self._uniform, np.array([sizes[i] for i in plan["uniform"]], np.int32).view(np.uint8))
        grids = [(sizes[x["groups"][0]], sizes[x["groups"][1]]) for x in plan["dispatches"]]
        self._launched = [number for number, grid in enumerate(grids) if min(grid) > 0]
        reads = [(plan["fault"], 4 * FAULT_WORDS), *((x["buffer"], sizes[x["bytes"]]) for x in plan["outputs"])]
        launches = [Launch(self._bindings[number], grids[number]) for number in self._launched]
        device.schedule(launches, [(self._buffers[number], length) for number, length in reads])
        self._symbols = symbols

    def _slice_batch(self, symbols: Sequence[int], sizes: list[int]) -> tuple[list[int], list[int]]:
        """Halve the batch until it fits the adapter. Returns the sizes of a slice, and the first row of each slice."""
        plan = self._plan
        batch = plan["batch"]
        max_bytes = min(self._adapter.largest_buffer, MAX_SIZE)
        rows = whole = 1 if batch is None else max(symbols[batch], 1)
        while True:
            needed = max(sizes[buffer["bytes"]] for buffer in plan["buffers"])
            if needed <= max_bytes and all(abs(sizes[i]) <= MAX_SIZE for i in plan["uniform"]):
                return sizes, [min(row, whole - rows) for row in range(0, whole, rows)]
            if rows == 1:
                raise InputError(
                    f"These inputs are too large for {self._adapter.name}: "
                    f"{'they need' if batch is None else 'one row of the batch needs'} a buffer of {needed >> 20} MiB, "
                    f"and it allows {max_bytes >> 20} MiB and {MAX_SIZE} elements. "
                    "Use smaller ones, or the cpu backend."
                )
            rows = (rows + 1) // 2
            sizes = evaluate_sizes(plan["sizes"], [rows if i == batch else size for i, size in enumerate(symbols)])

    def _write(self, inputs: Sequence[Array], row: int) -> None:
        if not self._fault_is_zero:
            self._device.write(self._buffers[self._plan["fault"]], _NO_FAULT)
        self._fault_is_zero = False
        for port, array in zip(self._plan["inputs"], inputs, strict=True):
            self._device.write(self._buffers[port["buffer"]], self._slice_bytes(port, array, row))

    def _read(self, outputs: Sequence[Array], row: int) -> None:
        fault = np.empty(FAULT_WORDS, np.uint32)
        pairs = zip(self._plan["outputs"], outputs, strict=True)
        self._device.read([fault.view(np.uint8), *(self._slice_bytes(port, array, row) for port, array in pairs)])
        if fault[0] == LOOP_FAULT:
            raise InputError(
                f"These inputs are too large for {self._adapter.name}: a layer needs a long loop, which its driver "
                "would end early. Use smaller ones, a newer driver, or the cpu backend."
            )
        if fault[0]:
            index = int(fault[2:4].view(np.int64)[0])
            raise index_error(*self._plan["lookups"][fault[1]], value=index, rows=int(fault[4]))
        self._fault_is_zero = True

    def _slice_bytes(self, port: Port, array: Array, row: int) -> Array:
        """The bytes of an input or output that belong to the slice which starts at `row`."""
        start = row * self._sizes[port["row_bytes"]]
        return array.reshape(-1).view(np.uint8)[start : start + self._sizes[port["bytes"]]]

    @cached_property
    def _layer_of_each_step(self) -> list[tuple[str, str]]:
        from palmtop.backends.layer_table import LayerTable

        layer_table = LayerTable.from_section(self._layer_table)
        return [layer_table.layers[number][:2] for number in layer_table.steps]
