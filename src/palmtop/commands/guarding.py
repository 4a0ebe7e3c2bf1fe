"""What surrounds the work of every command, and of `palmtop.compile`."""

from collections.abc import Iterator
from contextlib import contextmanager

from palmtop.errors import NO_MEMORY, PalmtopError
from palmtop.machines.interrupts import repeating_lost_interrupts


@contextmanager
def guarded() -> Iterator[None]:
    """Running out of memory is an error like any other, and Ctrl-C always stops the work."""
    try:
        with repeating_lost_interrupts():
            yield
    except MemoryError:
        raise PalmtopError(NO_MEMORY) from None
