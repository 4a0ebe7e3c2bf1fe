"""Allocates large output arrays, and reuses the memory of those that the caller has dropped."""

import math
import weakref
from collections import deque
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt

MIN_RECYCLED = 128 << 10
"""From this many bytes, `malloc` may map fresh pages, and zeroing them takes as long as a pointwise op."""
_CACHE_LINE = 64
_MAX_TRACKED = 64
"""Only this many of the latest results are tracked. The memory of an older one is freed, not reused."""


class Recycler:
    """Makes arrays of one shape that start on a cache line, reusing the last one that nothing refers to any more."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._shape = shape
        self._dtype = dtype
        self._size = math.prod(shape) * dtype.itemsize
        self._spare: deque[memoryview] = deque(maxlen=1)
        self._tracked: deque[object] = deque(maxlen=_MAX_TRACKED)

    def __call__(self) -> npt.NDArray[Any]:
        memory = self._spare.pop() if self._spare else self._allocate()
        # Every view of the result refers to `flat`, because NumPy makes the last array in the chain their base.
        flat = np.frombuffer(memory, self._dtype)
        # This callback is `self._spare.append(memory)` without any Python code, in which a Ctrl-C would be swallowed.
        keep = partial(next, map(self._spare.append, (memory,)))
        self._tracked.append(weakref.ref(flat, keep))
        return flat.reshape(self._shape)

    def _allocate(self) -> memoryview:
        padded = np.empty(self._size + _CACHE_LINE, np.uint8)
        return padded[-padded.ctypes.data % _CACHE_LINE :][: self._size].data
