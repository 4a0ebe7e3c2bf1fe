"""Arrays for a model's results. Each is the caller's for as long as anything refers to it."""

import math
import weakref
from collections import deque
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt

MIN_RECYCLED = 128 << 10
"""From this size `malloc` may map fresh pages, and having them zeroed takes as long as a pointwise op does."""
LINE = 64
_MAX_FOLLOWED = 64
"""The memory of a result that is older than so many others is freed rather than kept."""


class Recycler:
    """Makes arrays of one shape that start on a cache line. It keeps the memory of one that the caller has dropped."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._shape, self._dtype, self._size = shape, dtype, math.prod(shape) * dtype.itemsize
        self._spare: deque[memoryview] = deque(maxlen=1)
        self._followed: deque[object] = deque(maxlen=_MAX_FOLLOWED)

    def __call__(self) -> npt.NDArray[Any]:
        memory = self._spare.pop() if self._spare else self._fresh()
        # Every view of the result refers to `flat`, since NumPy follows an array's bases only as far as arrays go.
        flat = np.frombuffer(memory, self._dtype)
        # This callback is `self._spare.append(memory)` without any Python code, in which a Ctrl-C would be swallowed.
        keep = partial(next, map(self._spare.append, (memory,)))
        self._followed.append(weakref.ref(flat, keep))
        return flat.reshape(self._shape)

    def _fresh(self) -> memoryview:
        room = np.empty(self._size + LINE, np.uint8)
        return room[-room.ctypes.data % LINE :][: self._size].data
