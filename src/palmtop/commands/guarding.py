"""The handling of exhausted memory and of Ctrl-C, which surrounds the work of every command."""

from collections.abc import Iterator
from contextlib import contextmanager

from palmtop.errors import NO_MEMORY, PalmtopError
from palmtop.machines.interrupts import repeating_lost_interrupts


@contextmanager
def guarded() -> Iterator[None]:
    """Turn running out of memory into a `PalmtopError`, and make sure that Ctrl-C always stops the work."""
    try:
        with repeating_lost_interrupts():
            yield
    except MemoryError:
        raise PalmtopError(NO_MEMORY) from None
