"""Vulkan, Metal and Direct3D, through wgpu.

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
        Target("wgsl", "subgroup" in adapter.features, packed_dots),
        partial(WebGpuDevice, adapter),
    )


@cache
def _shared_device(adapter: Any) -> Any:
    return adapter.request_device_sync(required_features=sorted(_FEATURES & adapter.features))


class WebGpuDevice:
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
        self._launches = [(pipeline._internal, group._internal, *grid) for (pipeline, group), grid in launches]
        self._reads = [(buffer, size + -size % 8) for buffer, size in reads]
        *self._offsets, self._read_bytes = accumulate((size for _, size in self._reads), initial=0)
        if self._staging is None or self._staging.size < self._read_bytes:
            self._staging = self._device.create_buffer(size=self._read_bytes, usage=_Usage.MAP_READ | _Usage.COPY_DST)
        self._next_encoder = None

    def submit(self) -> None:
        """WebGPU cannot replay commands, so those of the next run are encoded while the GPU is busy with this one.

        They are not finished until they are needed: wgpu leaks finished commands that new sizes make useless.
        """
        encoder = self._next_encoder or self._encode_launches()
        self._next_encoder = None
        commands = self._finish_with_reads(encoder)
        checked.wgpuQueueSubmit(self._queue._internal, 1, [commands])
        self._next_encoder = self._encode_launches()

    def time(self) -> list[tuple[float, float]]:
        if "timestamp-query" not in self._device.features:
            raise UnsupportedError("This GPU has no timestamp queries, so its layers cannot be timed.")
        encoder = self._new_encoder()
        launches = self._launches
        sets = []
        stamps = self._device.create_buffer(size=16 * len(launches) + 16, usage=_Usage.QUERY_RESOLVE | _Usage.COPY_SRC)
        for first in range(0, len(launches), _MAX_TIMED):
            group = launches[first : first + _MAX_TIMED]
            sets.append(self._device.create_query_set(type="timestamp", count=2 * len(group)))
            for i, launch in enumerate(group):
                ends = {
                    "querySet": sets[-1]._internal,
                    "beginningOfPassWriteIndex": 2 * i,
                    "endOfPassWriteIndex": 2 * i + 1,
                }
                writes = ffi.new("WGPUPassTimestampWrites *", ends)
                _encode_pass(encoder, [launch], ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes}))
            lib.wgpuCommandEncoderResolveQuerySet(
                encoder, sets[-1]._internal, 0, 2 * len(group), stamps._internal, 16 * first
            )
        commands = self._finish_with_reads(encoder)
        checked.wgpuQueueSubmit(self._queue._internal, 1, [commands])
        ticks = np.frombuffer(self._queue.read_buffer(stamps), np.int64)[:-2].reshape(-1, 2)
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
            if isinstance(self._map_results[-1], BaseException):
                raise self._map_results[-1]
            if self._map_results[0] != lib.WGPUMapAsyncStatus_Success:
                raise RuntimeError("its results could not be read")
            mapped = ffi.buffer(checked.wgpuBufferGetConstMappedRange(staging, 0, self._read_bytes), self._read_bytes)
            for array, offset in zip(arrays, self._offsets, strict=True):
                array[:] = np.frombuffer(mapped, np.uint8, array.size, offset)
        finally:
            self._unmap()

    def _unmap(self) -> None:
        with suppress(wgpu.GPUError):  # It was never mapped, and that error would hide the cause.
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
        whole = self._device.create_pipeline_layout(bind_group_layouts=[layout])
        return self._device.create_compute_pipeline(layout=whole, compute=stage), layout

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


def _encode_pass(encoder: Any, launches: Sequence[Any], descriptor: Any) -> None:
    commands = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)
    no_offsets = ffi.NULL
    set_pipeline = lib.wgpuComputePassEncoderSetPipeline
    bind = lib.wgpuComputePassEncoderSetBindGroup
    dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
    for pipeline, group, groups_x, groups_y in launches:
        set_pipeline(commands, pipeline)
        bind(commands, 0, group, 0, no_offsets)
        dispatch(commands, groups_x, groups_y, 1)
    lib.wgpuComputePassEncoderEnd(commands)
    lib.wgpuComputePassEncoderRelease(commands)
