"""Keeps Ctrl-C from being lost in a finaliser.

If Ctrl-C arrives while a finaliser runs, Python prints the `KeyboardInterrupt` and carries on. This module sends the
signal again once the finaliser has returned.
"""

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
    """Return whether this SIGINT is one that was sent again, and clear the flag.

    A handler that ignores the user's second Ctrl-C needs this, because a repeated signal is still the first.
    """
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
        # CPython does not keep a weak reference alive for its callback, so the callback must hold it.
        vars(callback)["reference"] = weakref.ref(owner, callback)
        _pending[self] = callback

    def __call__(self) -> None:
        if self._cleanup:
            self._cleanup()
            self._cleanup = None
        _pending.pop(self, None)

    def _signals_during_cleanup(self) -> Iterator[signal.Signals]:
        try:
            yield signal.SIGINT  # Never sent: `__init__` consumes it, to pause the generator inside the `try`.
            if not sys.is_finalizing():
                with repeating_lost_interrupts():  # The cleanup may drop objects that have their own finalisers.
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
    if threading.current_thread() is not threading.main_thread():  # Ctrl-C interrupts only the main thread.
        yield
        return
    usual_hook = sys.unraisablehook
    main = threading.get_ident()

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
