"""An Android phone's own Chrome, Chromium or Edge, which reaches this machine's server through `adb reverse`."""

import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from palmtop.errors import DeviceError, UnsupportedError
from palmtop.machines.adb import LISTING_SECONDS, Adb
from palmtop.machines.link import Link
from palmtop.machines.page import Page
from palmtop.machines.server import PageServer

PACKAGES = (
    "com.android.chrome", "org.chromium.chrome", "com.microsoft.emmx", "com.chrome.beta", "com.chrome.dev",
    "com.chrome.canary",
)  # fmt: skip
_SAME_TAB = ("--es", "com.android.browser.application_id", "palmtop")
"""Chrome then replaces the tab that it last opened for this name, so tabs do not pile up."""


class PhoneBrowser:
    """The `Browser` of a phone. It has one page at a time, because only the front tab runs at full speed."""

    def __init__(self, adb: Adb, link: Link) -> None:
        self._adb = adb
        self._link = link
        installed = link.run("pm list packages -e").split()
        found = [name for name in PACKAGES if f"package:{name}" in installed]
        if not found:
            raise UnsupportedError(f"{link.device} has no Chrome, Chromium or Edge. Install one, and open it once.")
        self._package = found[0]

    def open(self, isolated: bool = True) -> Page:
        why_unopened = (
            f"{self._package} on {self._link.device} did not open palmtop's page. Unlock the phone, and get past the "
            "browser's welcome screen. adb's server must be on this machine."
        )
        return Page(self._visit, why_unopened, isolated)

    def processes(self) -> dict[int, float]:
        return {}

    @contextmanager
    def _visit(self, server: PageServer) -> Iterator[None]:
        port = int(self._reverse("tcp:0", f"tcp:{server.port}"))  # The phone picks a free port, and adb prints it.
        try:
            intent = ["-a", "android.intent.action.VIEW", "-d", server.url(port), "-p", self._package, *_SAME_TAB]
            printed = self._link.run(shlex.join(["am", "start", *intent]))
            if "Error" in printed:
                error_text = printed[printed.index("Error") :].strip()
                raise DeviceError(f"{self._link.device} cannot start {self._package} ({error_text}). Open it by hand.")
            yield
        finally:
            with suppress(DeviceError):
                self._reverse("--remove", f"tcp:{port}")

    def _reverse(self, *arguments: str) -> str:
        command = self._adb.reverse_command(*arguments)
        try:
            return subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=LISTING_SECONDS, check=True
            ).stdout
        except subprocess.SubprocessError as error:
            error_text = str(getattr(error, "stderr", None) or "no answer").strip()
            remedy = self._adb.remedy(error_text)
            raise DeviceError(
                f"adb cannot connect {self._link.device} to this machine ({error_text}). {remedy}"
            ) from None
