"""Runs shaders on Vulkan, Metal and Direct3D, through the wgpu library. The browser's backend is `web.webgpu`.

During a run, wgpu's C library is called directly, because its Python wrappers would double the time. An error in a
command is reported only when its encoder finishes, so only the calls that can fail go through `checked`.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from palmtop.backends.shaders.hosts import Adapter, Launch, failure, needing_extra
from palmtop.backends.shaders.plan import ShaderSource
from palmtop.backends.shaders.target import Target
from palmtop.errors import UnsupportedError

with needing_extra():
    import wgpu
    from wgpu.backends.wgpu_native._api import libf as checked
    from wgpu.backends.wgpu_native._ffi import ffi, lib
    from wgpu.backends.wgpu_native.extras import set_instance_extras

if TYPE_CHECKING:
    from palmtop.graph import Array

_KINDS = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")
_FEATURES = {"timestamp-query", "subgroup"}
_MAX_TIMED = 2048  # launches per query set, which holds 4096 timestamps
_TIMESTAMP_PAIR_BYTES = 16  # a launch's start and end, as two 64-bit counts of ticks
_READ_ALIGNMENT = 8  # WebGPU copies multiples of 4 bytes, and aligns mapped ranges to 8
_Usage = wgpu.BufferUsage


@cache
def adapters() -> list[Adapter]:
    """This machine's Vulkan, Metal and Direct3D adapters, the most powerful kind first."""
    if sys.platform == "linux" and "XDG_RUNTIME_DIR" not in os.environ:
        os.environ.setdefault("NODEVICE_SELECT", "1")  # or Mesa looks for a desktop, and prints that there is none
    with suppress(RuntimeError):  # the application has started wgpu already
        set_instance_extras(backends=["Primary"])  # not OpenGL, whose probing prints errors where there is no display
    found = [x for x in wgpu.gpu.enumerate_adapters_sync() if x.info["backend_type"] in ("Vulkan", "Metal", "D3D12")]

    def rank(adapter: Any) -> int:
        kind = adapter.info["adapter_type"]
        return _KINDS.index(kind) if kind in _KINDS else len(_KINDS)

    return [_adapter_for(adapter) for adapter in sorted(found, key=rank)]


def _adapter_for(adapter: Any) -> Adapter:
    info = adapter.info
    software = info["adapter_type"] == "CPU"
    packed_dots = info["backend_type"] != "Metal"  # Apple's GPUs have no such instruction
    return Adapter(
        info["device"],
        info["backend_type"],
        f"{info['description']}, wgpu {wgpu.__version__}",
        software,
        min(adapter.limits["max-storage-buffer-binding-size"], adapter.limits["max-buffer-size"]),
        Target("wgsl", subgroups="subgroup" in adapter.features, packed_dots=packed_dots),
        partial(WgpuDevice, adapter),
    )


@cache
def _shared_device(adapter: Any) -> Any:
    return adapter.request_device_sync(required_features=sorted(_FEATURES & adapter.features))


class WgpuDevice:
    """Implements the protocol `hosts.Device`, which documents the public methods."""

    def __init__(self, adapter: Any) -> None:
        with self.errors():
            self._device = _shared_device(adapter)
        self._queue = self._device.queue
        self._staging: Any = None
        self._may_be_mapped = False
        self._map_results: list[int | BaseException] = []  # the status of mapping `_staging`, once that has ended
        record = self._map_results.append
        # A Ctrl-C during the wait for the GPU is raised in this callback, where cffi would print it and carry on.
        self._callback = ffi.callback(
            "WGPUBufferMapCallback", lambda status, *_: record(status), onerror=lambda _, error, __: record(error)
        )
        fields = {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": self._callback}
        self._when_mapped = ffi.new("WGPUBufferMapCallbackInfo *", fields)

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except (wgpu.GPUError, wgpu.GPUPipelineError, RuntimeError) as error:
            exhausted = isinstance(error, wgpu.GPUOutOfMemoryError) or "memory" in str(error).lower()
            raise failure(error, out_of_memory=exhausted) from None

    def compile(self, shaders: Sequence[ShaderSource]) -> list[Any]:
        return [self._pipeline(shader) for shader in shaders]

    def allocate(self, size: int, *, uniform: bool = False) -> Any:
        usage = _Usage.UNIFORM if uniform else _Usage.STORAGE | _Usage.COPY_SRC
        return self._device.create_buffer(size=size, usage=usage | _Usage.COPY_DST)

    def write(self, buffer: Any, data: Array) -> None:
        if data.size:
            words = ffi.from_buffer(np.pad(data, (0, -data.size % 4)) if data.size % 4 else data)
            checked.wgpuQueueWriteBuffer(self._queue._internal, buffer._internal, 0, words, len(words))

    def bind(self, shader: Any, buffers: Sequence[Any]) -> Any:
        pipeline, layout = shader
        entries = [{"binding": i, "resource": {"buffer": buffer}} for i, buffer in enumerate(buffers)]
        return pipeline, self._device.create_bind_group(layout=layout, entries=entries)

    def schedule(self, launches: Sequence[Launch], reads: Sequence[tuple[Any, int]]) -> None:
        self._alive = launches  # these own the raw handles below
        self._launches = [
            (pipeline._internal, bind_group._internal, *grid) for (pipeline, bind_group), grid in launches
        ]
        self._reads = [(buffer, _aligned(size)) for buffer, size in reads]
        *self._offsets, self._read_bytes = accumulate((size for _, size in self._reads), initial=0)
        if self._staging is None or self._staging.size < self._read_bytes:
            self._staging = self._device.create_buffer(size=self._read_bytes, usage=_Usage.MAP_READ | _Usage.COPY_DST)
        self._next_encoder = None

    def submit(self) -> None:
        """WebGPU cannot replay commands, so those of the next run are encoded while the GPU is busy with this one.

        The encoder's `finish()` is put off until that run starts. New input sizes would make its commands useless,
        and wgpu leaks a finished command buffer that is never submitted.
        """
        encoder = self._next_encoder or self._encode_launches()
        self._next_encoder = None
        command_buffer = self._finish_with_reads(encoder)
        checked.wgpuQueueSubmit(self._queue._internal, 1, [command_buffer])
        self._next_encoder = self._encode_launches()

    def time(self) -> list[tuple[float, float]]:
        if "timestamp-query" not in self._device.features:
            raise UnsupportedError("This GPU has no timestamp queries, so its layers cannot be timed.")
        encoder = self._new_encoder()
        launches = self._launches
        sets = []
        stamp_bytes = _TIMESTAMP_PAIR_BYTES * (len(launches) + 1)  # a spare pair, so that the buffer is never empty
        stamps = self._device.create_buffer(size=stamp_bytes, usage=_Usage.QUERY_RESOLVE | _Usage.COPY_SRC)
        for first in range(0, len(launches), _MAX_TIMED):
            batch = launches[first : first + _MAX_TIMED]
            sets.append(self._device.create_query_set(type="timestamp", count=2 * len(batch)))
            for i, launch in enumerate(batch):
                ends = {
                    "querySet": sets[-1]._internal,
                    "beginningOfPassWriteIndex": 2 * i,
                    "endOfPassWriteIndex": 2 * i + 1,
                }
                writes = ffi.new("WGPUPassTimestampWrites *", ends)
                _encode_pass(encoder, [launch], ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes}))
            lib.wgpuCommandEncoderResolveQuerySet(
                encoder, sets[-1]._internal, 0, 2 * len(batch), stamps._internal, _TIMESTAMP_PAIR_BYTES * first
            )
        command_buffer = self._finish_with_reads(encoder)
        checked.wgpuQueueSubmit(self._queue._internal, 1, [command_buffer])
        ticks = np.frombuffer(self._queue.read_buffer(stamps), np.int64).reshape(-1, 2)[: len(launches)]
        tick = lib.wgpuQueueGetTimestampPeriod(self._queue._internal) * 1e-9
        return [(start, end) for start, end in ((ticks - ticks[:1, :1]) * tick).tolist()]

    def read(self, arrays: Sequence[Array]) -> None:
        staging = self._staging._internal
        self._map_results.clear()
        self._may_be_mapped = True
        try:
            checked.wgpuBufferMapAsync(staging, lib.WGPUMapMode_Read, 0, self._read_bytes, self._when_mapped[0])
            while not self._map_results:
                checked.wgpuDevicePoll(self._device._internal, True, ffi.NULL)
            # The callback records a status. An interrupt in it is recorded last, after the status or in its place.
            interrupt = self._map_results[-1]
            if isinstance(interrupt, BaseException):
                raise interrupt
            status = self._map_results[0]
            if status != lib.WGPUMapAsyncStatus_Success:
                raise RuntimeError("its results could not be read")
            mapped = ffi.buffer(checked.wgpuBufferGetConstMappedRange(staging, 0, self._read_bytes), self._read_bytes)
            for array, offset in zip(arrays, self._offsets, strict=True):
                array[:] = np.frombuffer(mapped, np.uint8, array.size, offset)
        finally:
            self._unmap()

    def _unmap(self) -> None:
        # If mapping the buffer failed, unmapping it fails too, and that second error would hide the first.
        with suppress(wgpu.GPUError):
            checked.wgpuBufferUnmap(self._staging._internal)
        self._may_be_mapped = False

    def wait(self) -> None:
        self._queue.submit([])  # writes wait for a submission
        checked.wgpuDevicePoll(self._device._internal, True, ffi.NULL)

    def _pipeline(self, shader: ShaderSource) -> Any:
        kinds = ["uniform", *("storage" if writes else "read-only-storage" for writes in shader["writes"])]
        entries = [{"binding": i, "visibility": "COMPUTE", "buffer": {"type": kind}} for i, kind in enumerate(kinds)]
        layout = self._device.create_bind_group_layout(entries=entries)
        stage = {"module": self._device.create_shader_module(code=shader["source"]), "entry_point": shader["name"]}
        pipeline_layout = self._device.create_pipeline_layout(bind_group_layouts=[layout])
        return self._device.create_compute_pipeline(layout=pipeline_layout, compute=stage), layout

    def _new_encoder(self) -> Any:
        encoder = checked.wgpuDeviceCreateCommandEncoder(self._device._internal, ffi.NULL)
        return ffi.gc(encoder, lib.wgpuCommandEncoderRelease)

    def _encode_launches(self) -> Any:
        encoder = self._new_encoder()
        _encode_pass(encoder, self._launches, ffi.NULL)
        return encoder

    def _finish_with_reads(self, encoder: Any) -> Any:
        if self._may_be_mapped:  # A read was interrupted, and wgpu aborts if commands use a mapped buffer.
            self._unmap()
        for (buffer, size), offset in zip(self._reads, self._offsets, strict=True):
            if size:
                lib.wgpuCommandEncoderCopyBufferToBuffer(
                    encoder, buffer._internal, 0, self._staging._internal, offset, size
                )
        return ffi.gc(checked.wgpuCommandEncoderFinish(encoder, ffi.NULL), lib.wgpuCommandBufferRelease)


def _aligned(size: int) -> int:
    """Round a byte count up to a multiple of `_READ_ALIGNMENT`."""
    return size + -size % _READ_ALIGNMENT


def _encode_pass(encoder: Any, launches: Sequence[Any], descriptor: Any) -> None:
    compute_pass = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)
    no_offsets = ffi.NULL
    set_pipeline = lib.wgpuComputePassEncoderSetPipeline
    bind = lib.wgpuComputePassEncoderSetBindGroup
    dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
    for pipeline, bind_group, groups_x, groups_y in launches:
        set_pipeline(compute_pass, pipeline)
        bind(compute_pass, 0, bind_group, 0, no_offsets)
        dispatch(compute_pass, groups_x, groups_y, 1)
    lib.wgpuComputePassEncoderEnd(compute_pass)
    lib.wgpuComputePassEncoderRelease(compute_pass)
