"""The threads that help a model run. They spin in generated code between calls, and sleep here when calls stop."""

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
    def __init__(self, work: Callable[..., None], threads: int, context: object) -> None:
        words = (ctypes.c_int64 * (abi.POOL_QUEUES + (threads + 1) * abi.LINE))()
        start = -ctypes.addressof(words) // 8 % abi.LINE
        words[start + abi.POOL_THREADS], words[start + abi.POOL_YIELD] = threads, _SCHED_YIELD
        words[start + abi.POOL_CROWDED] = threads > hardware.usable_cpus()
        words[start + abi.POOL_CLOCK], words[start + abi.POOL_CLOCK_ID] = _CLOCK, _CLOCK_ID
        self.address = address = ctypes.addressof(words) + 8 * start
        self.process = os.getpid()
        self._words, self._start = words, start
        self._alarms = [threading.Lock() for _ in range(1, threads)]
        closing = ctypes.c_int64.from_buffer(words, 8 * (start + abi.POOL_CLOSING))

        def serve(thread: int, alarm: "threading.Lock", keep_alive: object = (words, context)) -> None:
            while alarm.acquire() and not closing.value:
                work(address, thread)

        workers = [
            threading.Thread(target=serve, args=(thread, alarm), name=f"palmtop-{thread}", daemon=True)
            for thread, alarm in enumerate(self._alarms, 1)
        ]
        self.close = Finalizer(self, partial(_stop, closing, self._alarms, workers))
        try:
            for worker in workers:
                worker.start()
        except RuntimeError:
            self.close()
            raise SettingsError(f"The system will not start {threads} threads. Use fewer.") from None

    def stamp_into(self, address: int) -> None:
        self._words[self._start + abi.POOL_STAMPS] = address

    def wake(self) -> None:
        _ring(self._alarms)


def _ring(alarms: "list[threading.Lock]") -> None:
    """An alarm stays rung until its worker next tries to sleep, so none sleeps through a run."""
    for alarm in alarms:
        if alarm.locked():
            alarm.release()


def _stop(closing: ctypes.c_int64, alarms: "list[threading.Lock]", workers: list[threading.Thread]) -> None:
    closing.value = 1
    _ring(alarms)
    for worker in workers:
        if worker.is_alive() and worker is not threading.current_thread():
            worker.join()
