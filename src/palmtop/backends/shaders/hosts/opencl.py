"""OpenCL, through pyopencl."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from palmtop.backends.shaders.hosts import Adapter, Launch, failure, needing_extra
from palmtop.backends.shaders.plan import ShaderSource
from palmtop.backends.shaders.target import Target

with needing_extra():
    import pyopencl as cl

if TYPE_CHECKING:
    from palmtop.graph import Array

_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)
_STANDARD_DOTS = "cl_khr_integer_dot_product"
_DOT_EXTENSIONS = {_STANDARD_DOTS, "cl_arm_integer_dot_product_int8"}


@cache
def adapters() -> list[Adapter]:
    """This machine's OpenCL devices, with GPUs before software devices."""
    devices = []
    with suppress(cl.Error):  # that is how OpenCL says that there is no driver
        for platform in cl.get_platforms():
            devices += platform.get_devices()
    return sorted(map(_adapter_for, devices), key=lambda adapter: adapter.software)


def _adapter_for(device: Any) -> Adapter:
    return Adapter(
        device.name.strip(),
        "OpenCL",
        f"{device.platform.name} {device.driver_version}",
        bool(device.type & cl.device_type.CPU),
        device.max_mem_alloc_size,
        Target("opencl", packed_dots=not _DOT_EXTENSIONS.isdisjoint(device.extensions.split())),
        partial(OpenClDevice, device),
    )


@cache
def _shared_context(device: Any) -> Any:
    return cl.Context([device])


class OpenClDevice:
    def __init__(self, device: Any) -> None:
        with self.errors():
            self._context = _shared_context(device)
            self._queue = cl.CommandQueue(self._context)
        self._options = ["-w"]
        if _STANDARD_DOTS in device.extensions.split():
            self._options.append("-cl-std=CL3.0")
        # PoCL would otherwise allocate at first use, and end the process if it could not.
        self._placement = cl.mem_flags.ALLOC_HOST_PTR if device.type & cl.device_type.CPU else 0
        self._pending_writes: list[Any] = []  # kept because pyopencl waits for an event when it is dropped

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            raise failure(error, out_of_memory=error.code in _OUT_OF_MEMORY) from None

    def compile(self, shaders: Sequence[ShaderSource]) -> list[Any]:
        if not shaders:
            return []
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = cl.Program(self._context, "".join(shader["source"] for shader in shaders)).build(self._options)
        return [(program, shader) for shader in shaders]

    def allocate(self, size: int, *, uniform: bool = False) -> Any:
        access = cl.mem_flags.READ_ONLY if uniform else cl.mem_flags.READ_WRITE
        return cl.Buffer(self._context, access | self._placement, size)

    def write(self, buffer: Any, data: Array) -> None:
        if data.size:
            self._pending_writes.append(cl.enqueue_copy(self._queue, buffer, data, is_blocking=False))

    def bind(self, shader: Any, buffers: Sequence[Any]) -> Any:
        """Each dispatch gets its own kernel object, so that a run sets no arguments."""
        program, description = shader
        kernel = cl.Kernel(program, description["name"])
        for number, buffer in enumerate(buffers):
            kernel.set_arg(number, buffer)
        return kernel, description["threads"]

    def schedule(self, launches: Sequence[Launch], reads: Sequence[tuple[Any, int]]) -> None:
        self._launches = [(kernel, (x * threads, y), (threads, 1)) for (kernel, threads), (x, y) in launches]
        self._reads = [buffer for buffer, _ in reads]

    def submit(self) -> None:
        for launch in self._launches:
            cl.enqueue_nd_range_kernel(self._queue, *launch)
        self._queue.flush()

    def time(self) -> list[tuple[float, float]]:
        queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        events = [cl.enqueue_nd_range_kernel(queue, *launch) for launch in self._launches]
        queue.finish()
        return [
            ((x.profile.start - events[0].profile.start) * 1e-9, (x.profile.end - events[0].profile.start) * 1e-9)
            for x in events
        ]

    def read(self, arrays: Sequence[Array]) -> None:
        pairs = [(array, buffer) for array, buffer in zip(arrays, self._reads, strict=True) if array.size]
        cl.wait_for_events([cl.enqueue_copy(self._queue, *pair, is_blocking=False) for pair in pairs])
        self._pending_writes.clear()

    def wait(self) -> None:
        self._queue.finish()
        self._pending_writes.clear()
