"""Pauses Python's cycle collector while a graph is being built.

The collector would walk the growing graph again and again, which took a third of the time of a compilation.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
