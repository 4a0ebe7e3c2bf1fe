"""A browser tab in which Python calls JavaScript. The browser only has to open a URL, so a phone's works too."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from itertools import count
from pathlib import Path
from queue import Empty
from typing import Any, Self

from palmtop.errors import DeviceError, InputError, PalmtopError, SettingsError, UnsupportedError
from palmtop.machines import wire
from palmtop.machines.process import OutOfTimeError, seconds_left
from palmtop.machines.server import Content, PageServer

OPENING_SECONDS = 120.0
_ERRORS = {"input": InputError, "unsupported": UnsupportedError, "settings": SettingsError, "device": DeviceError}


class Page:
    """An open tab. Threads may share it, and their calls run one at a time.

    NumPy arrays are sent in both directions, and appear in JavaScript as {type, shape, data}.
    """

    def __init__(
        self, visit: Callable[[PageServer], AbstractContextManager[object]], why_unopened: str, isolated: bool = True
    ) -> None:
        """`visit` makes a browser open the server's URL, and cleans up on exit. If no tab opens, the error's message
        is `why_unopened`.
        """
        self.lost: str | None = None  # why the tab can take no more calls
        self._owner_pid = os.getpid()
        self._lock = threading.Lock()
        self._call_ids = count()
        with ExitStack() as cleanup:
            self._server = PageServer(isolated)
            cleanup.callback(self._server.close)
            self.serve("", Path(__file__).with_name("js"))
            cleanup.enter_context(visit(self._server))
            if not self._server.opened.wait(min(OPENING_SECONDS, max(seconds_left(), 0))):
                raise OutOfTimeError if seconds_left() <= 0 else DeviceError(why_unopened)
            self._cleanup = cleanup.pop_all()

    def serve(self, name: str, content: Content) -> None:
        """Serve a file, or the files that a folder holds now, at the path `name` relative to the page."""
        if isinstance(content, Path) and content.is_dir():
            files = filter(Path.is_file, content.rglob("*"))
            self._server.files |= {Path(name, file.relative_to(content)).as_posix(): file for file in files}
        else:
            self._server.files[name] = content

    def withdraw(self, folder: str) -> None:
        """Stop serving the files under `folder`."""
        for name in [name for name in self._server.files.copy() if name.startswith(f"{folder}/")]:
            self._server.files.pop(name, None)

    def call(self, module: str, name: str, *args: object) -> Any:
        """Call a function that a served module exports, and return its awaited result."""
        return self._ask({"module": module, "name": name, "args": args})

    def evaluate(self, source: str, *args: object) -> Any:
        """Call a function that is given as JavaScript source, and return its awaited result."""
        return self._ask({"source": source, "args": args})

    def tell(self, module: str, name: str, *args: object) -> None:
        """Send a call without waiting for its result. This takes no lock, so it is safe in a finaliser."""
        self._server.commands.put(wire.pack({"id": None, "module": module, "name": name, "args": args}))

    def close(self) -> None:
        self.lost = self.lost or "The browser's tab was closed. Compile the model again to run it."
        if self._owner_pid == os.getpid():
            self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, command: dict[str, object]) -> Any:
        if self._owner_pid != os.getpid():
            raise DeviceError("A browser cannot be used after a fork. Start the process with the method 'spawn'.")
        with self._lock:
            number = next(self._call_ids)
            if not self.lost:
                self._server.commands.put(wire.pack(command | {"id": number}))
            reply = self._next_reply()
            while reply["id"] != number:  # Skip the replies to calls that were interrupted or not waited for.
                reply = self._next_reply()
        if "error" in reply:
            raise _error(**reply["error"])
        return reply.get("result")

    def _next_reply(self) -> Any:
        if not self.lost:
            try:
                packed = self._server.replies.get(timeout=min(max(seconds_left(), 0), threading.TIMEOUT_MAX))
            except Empty:
                raise OutOfTimeError from None
            if packed is not None:
                return wire.unpack(packed)
        self.lost = self.lost or (
            "The browser's tab crashed, or was closed or cut off. If it ran out of memory, "
            "try smaller inputs or a lower --precision."
        )
        raise DeviceError(self.lost)


def _error(message: str, kind: str | None = None) -> PalmtopError:
    if kind in _ERRORS:
        return _ERRORS[kind](message)
    return DeviceError(f"The page failed. Please report this, with the browser and the options: {message.strip()}")
