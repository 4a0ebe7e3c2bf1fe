"""The one tab that all of a process's compiled models run in."""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from palmtop.machines.browser import find_browser, launch
from palmtop.machines.page import Page

LINGER_SECONDS = 5.0
"""The browser outlasts its last model by this long, since models are often compiled one after another."""


class _Kept:
    def __init__(self, executable: str) -> None:
        with ExitStack() as cleanup:
            self.page = cleanup.enter_context(cleanup.enter_context(launch(executable)).open())
            self._cleanup = cleanup.pop_all()
        self.users: set[object] = set()
        self.timer: threading.Timer | None = None
        atexit.register(self.close)

    def release(self, user: object) -> None:
        """It takes no lock, since a finaliser may call it at any moment."""
        self.users.discard(user)
        if self.timer:
            self.timer.cancel()
        if not self.users:
            self.timer = timer = threading.Timer(LINGER_SECONDS, self._close_if_unused)
            timer.daemon = True
            timer.start()

    def close(self) -> None:
        atexit.unregister(self.close)
        self._cleanup.close()

    def _close_if_unused(self) -> None:
        with _lock:
            if not self.users:
                self.close()


_kept: dict[tuple[int, str], _Kept] = {}
_lock = threading.Lock()


@contextmanager
def shared_page() -> Iterator[Page]:
    key, user = (os.getpid(), find_browser()), object()
    with _lock:
        if key in _kept and _kept[key].page.lost:
            _kept.pop(key).close()
        kept = _kept[key] = _kept.get(key) or _Kept(key[1])
        kept.users.add(user)
    try:
        yield kept.page
    finally:
        kept.release(user)
