"""Starts this machine's Chrome, Chromium or Edge, headless and with a temporary profile.

The browser is controlled through a pipe and quits when the pipe closes, so it opens no port and cannot outlive Python.
"""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, Protocol

from palmtop.errors import DeviceError, UnsupportedError
from palmtop.machines.page import OPENING_SECONDS, Page
from palmtop.machines.process import alarm
from palmtop.machines.server import PageServer

PROGRAMS = (
    "google-chrome", "google-chrome-stable", "chromium", "chromium-browser", "microsoft-edge", "microsoft-edge-stable",
    "/opt/google/chrome/chrome", "/opt/microsoft/msedge/msedge", "/snap/bin/chromium",
    *(
        f"{folder}/Applications/{app}.app/Contents/MacOS/{app}"
        for app in ("Google Chrome", "Chromium", "Microsoft Edge")
        for folder in ("", "~")
    ),
)  # fmt: skip
FLAGS = (
    "--headless", "--remote-debugging-pipe", "--no-startup-window", "--no-first-run", "--no-default-browser-check",
    "--disable-dev-shm-usage", "--password-store=basic", "--use-mock-keychain",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-quic",
    "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-extensions",
    "--disable-component-extensions-with-background-pages", "--disable-default-apps", "--disable-breakpad",
    # A hidden tab must run as fast as a visible one, and no spare process may start while it is being timed.
    "--disable-background-timer-throttling", "--disable-renderer-backgrounding",
    "--disable-backgrounding-occluded-windows", "--js-flags=--expose-gc", "--enable-precise-memory-info",
    "--disable-features=SpareRendererForSitePerProcess,BackForwardCache,WebUIOmniboxPopup,WebUIOmniboxAimPopup",
    # Use a real GPU if there is one, and otherwise a software one.
    "--enable-gpu", "--enable-unsafe-swiftshader", "--enable-unsafe-webgpu",
    "--enable-features=WebMachineLearningNeuralNetwork",
)  # fmt: skip
QUITTING_SECONDS = 10
_REMEDY = "Install Chrome, Chromium or Edge, or set PALMTOP_BROWSER to its executable."
_WRAPPER = 'folder=$1; shift; "$@" 3<&0 4>&1 </dev/null >&2; rm -rf "$folder"'
"""The browser takes its pipe as descriptors 3 and 4. The shell removes the profile, even if Python is killed."""


class Browser(Protocol):
    def open(self, isolated: bool = True) -> Page:
        """Open a new tab in its own process. `isolated` turns on cross-origin isolation, which threads need."""

    def processes(self) -> dict[int, float]:
        """Return the CPU seconds so far of each tab and GPU process, by process id. Empty on another device."""


def find_browser() -> str:
    if named := os.environ.get("PALMTOP_BROWSER"):
        if found := _executable(named):
            return found
        raise UnsupportedError(f"PALMTOP_BROWSER is {named!r}, which is not a program. {_REMEDY}")
    if found := next(filter(None, map(_executable, PROGRAMS)), None):
        return found
    raise UnsupportedError(f"No browser was found. {_REMEDY}")


@contextmanager
def launch(executable: str | None = None) -> Iterator["LocalBrowser"]:
    """Start the browser, and quit it and remove its profile when the block ends."""
    executable = executable or find_browser()
    folder = tempfile.mkdtemp(prefix="palmtop-browser-")
    command = ["sh", "-c", _WRAPPER, "sh", folder, executable, *FLAGS, f"--user-data-dir={folder}"]
    if os.geteuid() == 0:  # The browser refuses to start as root with its sandbox on.
        command.append("--no-sandbox")
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, bufsize=0, start_new_session=True
        )
        browser = LocalBrowser(process)
        try:
            try:
                browser.ask("Browser.getVersion")
            except DeviceError:
                log.seek(0)
                last = log.read().decode(errors="replace").strip().rpartition("\n")[2][-300:] or "it printed nothing"
                raise UnsupportedError(f"{executable} did not start as a browser ({last}). {_REMEDY}") from None
            yield browser
        finally:
            browser.quit()
            shutil.rmtree(folder, ignore_errors=True)


class LocalBrowser:
    """A minimal client of the DevTools protocol, which over a pipe is JSON with a zero byte after each message."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        self._process = process
        self._requests = process.stdin
        self._answers = process.stdout
        self._owner_pid = os.getpid()
        self._lock = threading.Lock()
        self._request_ids = count(1)
        self._unread = b""

    def open(self, isolated: bool = True) -> Page:
        return Page(
            self._visit, "The browser did not open palmtop's page. Check that it may reach 127.0.0.1.", isolated
        )

    def processes(self) -> dict[int, float]:
        found = self.ask("SystemInfo.getProcessInfo")["processInfo"]
        return {process["id"]: process["cpuTime"] for process in found if process["type"] in ("renderer", "GPU")}

    def ask(self, method: str, **parameters: object) -> Any:
        """Call a DevTools method and return its result. A browser that does not answer in time is killed."""
        with self._lock, alarm(OPENING_SECONDS, self._kill), suppress(OSError, ValueError, EOFError):
            number = next(self._request_ids)
            self._requests.write(json.dumps({"id": number, "method": method, "params": parameters}).encode() + b"\0")
            answer = self._read()
            while answer.get("id") != number:  # Skip events, and the answers to calls that were interrupted.
                answer = self._read()
            if "error" in answer:
                raise DeviceError(f"The browser refused {method} ({answer['error']['message']}). Update it.")
            return answer["result"]
        raise DeviceError("The browser crashed or was ended. If memory ran out, try smaller inputs.")

    def quit(self) -> None:
        if self._owner_pid != os.getpid():  # A forked child must leave its parent's browser running.
            return
        self._requests.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(QUITTING_SECONDS)
        finally:
            self._kill()
            self._process.wait()
            self._answers.close()

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS raises PermissionError if the group has ended.
            os.killpg(self._process.pid, signal.SIGKILL)

    def _read(self) -> Any:
        while b"\0" not in self._unread:
            more = self._answers.read(1 << 16)
            if not more:
                raise EOFError
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    @contextmanager
    def _visit(self, server: PageServer) -> Iterator[None]:
        tab = self.ask("Target.createTarget", url=server.url())
        try:
            yield
        finally:
            with suppress(DeviceError):
                self.ask("Target.closeTarget", **tab)


def _executable(name: str) -> str | None:
    return shutil.which(os.path.expanduser(name))  # noqa: PTH111  # Path.expanduser raises for an unknown user
