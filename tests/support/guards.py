"""Arrays that end at an unreadable page, so that touching one byte too many ends the test."""

import ctypes
import mmap

import numpy as np

PATTERN = 0xFF
"""NaN in every float type, so that it spoils any result that it reaches, and is never mistaken for zero."""


def guarded_bytes(size, alignment=1):
    """Filled with a pattern, so that code which counts on zeroed memory is wrong too."""
    room = size + -size % alignment
    pages = room + -room % mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE), np.uint8)
    memory[:] = PATTERN
    for offset in 0, mmap.PAGESIZE + pages:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), mmap.PAGESIZE, 0) == 0
    return memory[mmap.PAGESIZE + pages - room :][:size]


def guarded_empty(shape, dtype):
    return guarded_bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)


def guarded_copy(array):
    copy = guarded_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
