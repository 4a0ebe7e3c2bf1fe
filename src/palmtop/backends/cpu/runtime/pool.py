"""A model's worker threads. They spin in generated code between calls, and sleep here when calls stop."""

import ctypes
import os
import threading
import time
from collections.abc import Callable
from functools import partial

from palmtop import hardware
from palmtop.backends.cpu import abi
from palmtop.errors import SettingsError
from palmtop.machines.interrupts import Finalizer

_LIBC = ctypes.CDLL(None)
_SCHED_YIELD, _CLOCK = (ctypes.cast(f, ctypes.c_void_p).value or 0 for f in (_LIBC.sched_yield, _LIBC.clock_gettime))
_CLOCK_ID = time.CLOCK_MONOTONIC_RAW  # macOS counts the plain one in whole microseconds


class Pool:
    """Owns the pool block that `abi` describes, and `threads - 1` workers. The caller of a run is thread 0."""

    def __init__(self, work: Callable[..., None], threads: int, context: object) -> None:
        words = (ctypes.c_int64 * (abi.POOL_QUEUES + (threads + 1) * abi.LINE))()
        start = -ctypes.addressof(words) // 8 % abi.LINE  # the first word that is aligned to a line
        words[start + abi.POOL_THREADS] = threads
        words[start + abi.POOL_YIELD] = _SCHED_YIELD
        words[start + abi.POOL_CROWDED] = threads > hardware.usable_cpus()
        words[start + abi.POOL_CLOCK] = _CLOCK
        words[start + abi.POOL_CLOCK_ID] = _CLOCK_ID
        self.address = address = ctypes.addressof(words) + 8 * start
        self.process = os.getpid()
        self._words = words
        self._start = start
        self._wake_locks = [threading.Lock() for _ in range(1, threads)]
        closing = ctypes.c_int64.from_buffer(words, 8 * (start + abi.POOL_CLOSING))

        def serve(thread: int, wake_lock: "threading.Lock", keep_alive: object = (words, context)) -> None:
            while wake_lock.acquire() and not closing.value:
                work(address, thread)

        workers = [
            threading.Thread(target=serve, args=(thread, wake_lock), name=f"palmtop-{thread}", daemon=True)
            for thread, wake_lock in enumerate(self._wake_locks, 1)
        ]
        self.close = Finalizer(self, partial(_stop, closing, self._wake_locks, workers))
        try:
            for worker in workers:
                worker.start()
        except RuntimeError:
            self.close()
            raise SettingsError(f"The system will not start {threads} threads. Use fewer.") from None

    def stamp_into(self, address: int) -> None:
        """Make runs write a timestamp for each step at this address. 0 turns that off."""
        self._words[self._start + abi.POOL_STAMPS] = address

    def wake(self) -> None:
        _wake_all(self._wake_locks)


def _wake_all(wake_locks: "list[threading.Lock]") -> None:
    """Wake the workers. Each lock stays released until its worker next tries to sleep, so none misses a run."""
    for wake_lock in wake_locks:
        if wake_lock.locked():
            wake_lock.release()


def _stop(closing: ctypes.c_int64, wake_locks: "list[threading.Lock]", workers: list[threading.Thread]) -> None:
    closing.value = 1
    _wake_all(wake_locks)
    for worker in workers:
        if worker.is_alive() and worker is not threading.current_thread():
            worker.join()
