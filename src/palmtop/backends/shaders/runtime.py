"""Replays a plan on an adapter. It imports none of the compiler, so a cached model starts quickly."""

from __future__ import annotations

import math
import mmap
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from palmtop.backends.backend import Span
from palmtop.backends.cache import Artifact
from palmtop.backends.shaders.hosts import Adapter, Launch, refuse_fork
from palmtop.backends.shaders.plan import FAULT_WORDS, LARGEST_SIZE, Plan, work_out
from palmtop.backends.signature import index_error
from palmtop.errors import InputError, PalmtopError

if TYPE_CHECKING:
    from palmtop.graph import Array

_NO_FAULT = np.zeros(4 * FAULT_WORDS, np.uint8)
_UPLOAD_BYTES = 16 << 20
"""A driver copies what it is given before it uploads it. Waiting this often keeps those copies few."""


class ShaderExecutable:
    def __init__(self, artifact: Artifact, adapter: Adapter) -> None:
        self._plan: Plan = artifact.manifest["plan"]
        self._adapter, self._anatomy = adapter, artifact.sections["anatomy"]
        self.details = {"adapter": adapter.title, "driver": adapter.driver}
        self._lock = threading.Lock()
        self._device = device = adapter.open()
        self._symbols: Sequence[int] | None = None
        self._ended_well = False  # if the last run did, the fault is still zero
        self._calls: list[Any] | None = None
        self._buffers: dict[int, Any] = {}
        self._room: dict[int, int] = {}
        with device.errors():
            self._shaders = device.compile(self._plan["shaders"])
            self._uniform = device.allocate(self._plan["uniform_bytes"], uniform=True)
            self._upload(artifact.sections["weights"])

    def run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        with self._turn(sizes):
            self._write(inputs)
            self._device.submit()
            return self._read()

    def trace(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Span]:
        """Dispatches are timed by the GPU. The upload and the read-back, which a plain run overlaps, are waited for."""
        with self._turn(sizes):
            start = perf_counter()
            self._write(inputs)
            self._device.wait()
            uploaded = perf_counter() - start
            times = self._device.time()
            start = perf_counter()
            self._read()
            read_back = perf_counter() - start
            upload, *layers, download = self._layer_of_each_step
            spans = [Span(*upload, 0, uploaded)]
            for number, (began, ended) in zip(self._launched, times, strict=True):
                spans.append(Span(*layers[number], uploaded + began, max(ended - began, 0)))
        return [*spans, Span(*download, spans[-1].start + spans[-1].seconds, read_back)]

    def close(self) -> None:
        with self._lock:
            self._buffers, self._shaders, self._calls = {}, [], None
            self.__dict__.pop("_device", None)

    @contextmanager
    def _turn(self, symbols: Sequence[int]) -> Iterator[None]:
        refuse_fork()
        with self._lock:
            if not hasattr(self, "_device"):
                raise PalmtopError("This model is closed. Compile it again to run it.")
            with self._device.errors():
                if symbols != self._symbols:
                    self._resize(symbols)
                yield

    def _upload(self, section: memoryview) -> None:
        def settle() -> None:
            self._device.wait()
            if section.readonly and isinstance(section.obj, mmap.mmap):  # a file, whose pages need not stay in memory
                section.obj.madvise(mmap.MADV_DONTNEED)

        weights, pending = np.frombuffer(section, np.uint8), 0
        for number, buffer in enumerate(self._plan["buffers"]):
            if buffer["weights"]:
                offset, length = buffer["weights"]
                self._room[number] = self._plan["sizes"][buffer["bytes"]][1]
                self._buffers[number] = self._device.allocate(self._room[number])
                self._device.write(self._buffers[number], weights[offset : offset + length])
                if (pending := pending + length) > _UPLOAD_BYTES:
                    settle()
                    pending = 0
        settle()

    def _resize(self, symbols: Sequence[int]) -> None:
        plan, device, self._symbols = self._plan, self._device, None
        sizes = work_out(plan, symbols)
        needed, uniform = [sizes[buffer["bytes"]] for buffer in plan["buffers"]], [sizes[i] for i in plan["uniform"]]
        most = min(self._adapter.largest_buffer, LARGEST_SIZE)
        if max(needed) > most or max(map(abs, uniform), default=0) > LARGEST_SIZE:
            raise InputError(
                f"These inputs are too large for {self._adapter.name}: they need a buffer of {max(needed) >> 20} MiB, "
                f"and it allows {most >> 20} MiB and {LARGEST_SIZE} elements. Use a smaller batch."
            )
        for number, size in enumerate(needed):
            if size > self._room.get(number, 0):
                self._calls = None
                self._buffers[number], self._room[number] = device.allocate(size), size
        if self._calls is None:
            self._calls = [
                device.bind(self._shaders[x["shader"]], [self._uniform, *(self._buffers[i] for i in x["buffers"])])
                for x in plan["dispatches"]
            ]
        device.write(self._uniform, np.array(uniform, np.int32).view(np.uint8))
        grids = [(sizes[x["groups"][0]], sizes[x["groups"][1]]) for x in plan["dispatches"]]
        self._launched = [number for number, grid in enumerate(grids) if min(grid) > 0]
        self._results = [([FAULT_WORDS], np.dtype(np.uint32))]
        self._results += [([sizes[i] for i in x["shape"]], np.dtype(x["dtype"])) for x in plan["outputs"]]
        sources = [self._buffers[i] for i in (plan["fault"], *(x["buffer"] for x in plan["outputs"]))]
        lengths = [math.prod(shape) * dtype.itemsize for shape, dtype in self._results]
        launches = [Launch(self._calls[number], grids[number]) for number in self._launched]
        device.schedule(launches, list(zip(sources, lengths, strict=True)))
        self._symbols = symbols

    def _write(self, inputs: Sequence[Array]) -> None:
        if not self._ended_well:
            self._device.write(self._buffers[self._plan["fault"]], _NO_FAULT)
        self._ended_well = False
        for number, array in zip(self._plan["inputs"], inputs, strict=True):
            self._device.write(self._buffers[number], _bytes(array))

    def _read(self) -> list[Array]:
        fault, *outputs = arrays = [np.empty(shape, dtype) for shape, dtype in self._results]
        self._device.read([_bytes(array) for array in arrays])
        if fault[0]:
            index = int(fault[2:4].view(np.int64)[0])
            raise index_error(*self._plan["lookups"][fault[1]], value=index, rows=int(fault[4]))
        self._ended_well = True
        return outputs

    @cached_property
    def _layer_of_each_step(self) -> list[tuple[str, str]]:
        from palmtop.backends.anatomy import Anatomy

        anatomy = Anatomy.from_section(self._anatomy)
        return [anatomy.layers[number][:2] for number in anatomy.steps]


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
