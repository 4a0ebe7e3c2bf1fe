"""The one browser tab that all the models compiled in a process share."""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from palmtop.machines.browser import find_browser, launch
from palmtop.machines.page import Page

LINGER_SECONDS = 5.0
"""The browser stays open this long after its last model closes, since models are often compiled one after another."""


class _SharedBrowser:
    """A browser with one page, which closes itself once it has had no users for `LINGER_SECONDS`."""

    def __init__(self, executable: str) -> None:
        with ExitStack() as cleanup:
            browser = cleanup.enter_context(launch(executable))
            self.page = cleanup.enter_context(browser.open())
            self._cleanup = cleanup.pop_all()
        self.users: set[object] = set()
        self.timer: threading.Timer | None = None
        atexit.register(self.close)

    def release(self, user: object) -> None:
        """This must not take the lock, since a finaliser may call it at any moment, even while the lock is held."""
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


_browsers: dict[tuple[int, str], _SharedBrowser] = {}  # by process id, as a fork needs its own, and by executable
_lock = threading.Lock()


@contextmanager
def shared_page() -> Iterator[Page]:
    """Use this process's page, starting the browser if it is not running."""
    executable = find_browser()
    key = os.getpid(), executable
    user = object()
    with _lock:
        if key in _browsers and _browsers[key].page.lost:
            _browsers.pop(key).close()
        if key not in _browsers:
            _browsers[key] = _SharedBrowser(executable)
        browser = _browsers[key]
        browser.users.add(user)
    try:
        yield browser.page
    finally:
        browser.release(user)
