"""What the shader runtime needs from a GPU API. Each module here implements it over one library."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from palmtop.backends.shaders.plan import ShaderSource
from palmtop.backends.shaders.target import Target
from palmtop.errors import DeviceError, UnsupportedError

if TYPE_CHECKING:
    from palmtop.graph import Array


class Launch(NamedTuple):
    binding: Any  # a shader with its buffers, from `Device.bind`
    groups: tuple[int, int]


class Device(Protocol):
    """One model's use of an adapter. Buffers and shaders are the library's own objects, freed when dropped."""

    def errors(self) -> AbstractContextManager[None]:
        """Turns the library's errors into palmtop's."""

    def compile(self, shaders: Sequence[ShaderSource]) -> Sequence[Any]: ...

    def allocate(self, size: int, *, uniform: bool = False) -> Any: ...

    def write(self, buffer: Any, data: Array) -> None:
        """Queue a copy of these bytes into the buffer. They must not change until the next `wait` or `read`."""

    def bind(self, shader: Any, buffers: Sequence[Any]) -> Any: ...

    def schedule(self, launches: Sequence[Launch], reads: Sequence[tuple[Any, int]]) -> None:
        """Set what each run does from now on: make these launches, then read back each (buffer, byte count)."""

    def submit(self) -> None:
        """Start a run."""

    def time(self) -> list[tuple[float, float]]:
        """Make a run and wait for it. Returns the start and end of each launch, in seconds on the GPU's clock."""

    def read(self, arrays: Sequence[Array]) -> None:
        """Wait for the run, and fill these byte arrays from the buffers that `schedule` listed."""

    def wait(self) -> None: ...


class Adapter(NamedTuple):
    name: str
    interface: str  # Vulkan, Metal, D3D12 or OpenCL
    driver: str
    software: bool
    largest_buffer: int  # in bytes
    target: Target
    open: Callable[[], Device]

    @property
    def title(self) -> str:
        note = ", a software adapter that runs on the CPU" if self.software else ""
        return f"{self.name}, {self.interface}{note}"


@contextmanager
def needing_extra() -> Iterator[None]:
    """Turn a failed import into advice to install palmtop's gpu extra."""
    try:
        yield
    except ImportError as error:
        raise UnsupportedError(
            f"A GPU needs the package {error.name}. Install it: pip install 'palmtop[gpu]'"
        ) from None


_first_process = cache(os.getpid)


def refuse_fork() -> None:
    """Raise in a forked child. A driver's threads do not survive a fork, so the child would wait for ever."""
    if os.getpid() != _first_process():
        raise DeviceError("A GPU cannot be used after a fork. Start the process with multiprocessing's 'spawn'.")


def failure(reason: object, *, out_of_memory: bool) -> DeviceError:
    cause = textwrap.shorten(str(reason), 800)
    if out_of_memory:
        return DeviceError(f"The GPU is out of memory ({cause}). Use a smaller batch or a lower --precision.")
    return DeviceError(f"The GPU failed or was lost ({cause}). Try again in a new process, or use the cpu backend.")
