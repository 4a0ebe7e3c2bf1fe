"""Keeps Ctrl-C from being lost. Python prints an exception that a finaliser raises, and carries on."""

import atexit
import signal
import sys
import threading
import weakref
from _thread import interrupt_main
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

_SECONDS_TO_LEAVE_A_FINALISER = 0.01

_pending: dict["Finalizer", object] = {}
_is_repeating = False


def take_repeat() -> bool:
    """For a handler that ignores a second Ctrl-C: whether this signal is the first again, which a finaliser caught."""
    global _is_repeating
    is_repeat, _is_repeating = _is_repeating, False
    return is_repeat


def _expect_repeat() -> None:
    global _is_repeating
    _is_repeating = True


class Finalizer:
    """Like `weakref.finalize`, but a Ctrl-C during `cleanup` is raised afterwards. `cleanup` may then run twice."""

    def __init__(self, owner: object, cleanup: Callable[[], object], *, at_exit: bool = True) -> None:
        self._cleanup: Callable[[], object] | None = cleanup
        self.at_exit = at_exit
        # A function can be interrupted before it enters its `try`, so the callback resumes a generator that is already
        # inside one. `map` then repeats the signal from C, where no finaliser is left to swallow it.
        signals = self._signals_during_cleanup()
        next(signals)
        callback = partial(next, map(interrupt_main, signals))
        # CPython only lends a callback its reference, so the callback must keep that alive itself.
        vars(callback)["reference"] = weakref.ref(owner, callback)
        _pending[self] = callback

    def __call__(self) -> None:
        if self._cleanup:
            self._cleanup()
            self._cleanup = None
        _pending.pop(self, None)

    def _signals_during_cleanup(self) -> Iterator[signal.Signals]:
        try:
            yield signal.SIGINT  # only to pause here
            if not sys.is_finalizing():
                with repeating_lost_interrupts():  # in the finalisers of whatever the cleanup drops
                    self()
            return
        except KeyboardInterrupt:
            self()
        _expect_repeat()
        yield signal.SIGINT


@atexit.register
def _finalize_at_exit() -> None:
    for finalizer in list(_pending):
        if finalizer.at_exit:
            finalizer()


@contextmanager
def repeating_lost_interrupts() -> Iterator[None]:
    """Repeats a Ctrl-C that lands in another library's finaliser, such as those of llvmlite's objects."""
    if threading.current_thread() is not threading.main_thread():  # Only that one is interrupted.
        yield
        return
    usual_hook, main = sys.unraisablehook, threading.get_ident()

    def hook(event: "sys.UnraisableHookArgs") -> None:
        if issubclass(event.exc_type, KeyboardInterrupt):
            _expect_repeat()
            threading.Timer(_SECONDS_TO_LEAVE_A_FINALISER, signal.pthread_kill, (main, signal.SIGINT)).start()
        else:
            usual_hook(event)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = usual_hook
