"""What the runtime needs of a GPU's programming interface. Each host is a thin layer over one library."""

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
    call: Any  # from `Device.bind`
    groups: tuple[int, int]


class Device(Protocol):
    """One model's use of an adapter. Buffers and the like are the library's own objects, and go when dropped."""

    def errors(self) -> AbstractContextManager[None]:
        """Turns the library's errors into palmtop's."""

    def compile(self, shaders: Sequence[ShaderSource]) -> Sequence[Any]: ...

    def allocate(self, size: int, *, uniform: bool = False) -> Any: ...

    def write(self, buffer: Any, data: Array) -> None:
        """Bytes, which must stay as they are until the next `wait` or `read`."""

    def bind(self, shader: Any, buffers: Sequence[Any]) -> Any: ...

    def schedule(self, launches: Sequence[Launch], reads: Sequence[tuple[Any, int]]) -> None:
        """What each run does from now on: these launches, then so many bytes of each of these buffers to the host."""

    def submit(self) -> None:
        """Start a run."""

    def time(self) -> list[tuple[float, float]]:
        """Make a run and wait for it. Gives when each launch began and ended, in seconds on the GPU's clock."""

    def read(self, arrays: Sequence[Array]) -> None:
        """Wait for the run, and fill these bytes with what it reads."""

    def wait(self) -> None: ...


class Adapter(NamedTuple):
    name: str
    interface: str  # Vulkan, Metal, D3D12 or OpenCL
    driver: str
    software: bool
    largest_buffer: int
    target: Target
    open: Callable[[], Device]

    @property
    def title(self) -> str:
        return f"{self.name}, {self.interface}" + ", a software adapter that runs on the CPU" * self.software


@contextmanager
def needing_extra() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UnsupportedError(
            f"A GPU needs the package {error.name}. Install it: pip install 'palmtop[gpu]'"
        ) from None


_first_process = cache(os.getpid)


def refuse_fork() -> None:
    """A driver's threads do not survive a fork, so a child that used it would wait for ever."""
    if os.getpid() != _first_process():
        raise DeviceError("A GPU cannot be used after a fork. Start the process with multiprocessing's 'spawn'.")


def failure(reason: object, *, out_of_memory: bool) -> DeviceError:
    cause = textwrap.shorten(str(reason), 800)
    if out_of_memory:
        return DeviceError(f"The GPU is out of memory ({cause}). Use a smaller batch or a lower --precision.")
    return DeviceError(f"The GPU failed or was lost ({cause}). Try again in a new process, or use the cpu backend.")
