"""Reaches Android devices through the `adb` program.

adb's own variables apply: `ANDROID_SERIAL` picks a phone, and `ADB_SERVER_SOCKET` a server on another machine.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from palmtop.errors import DeviceError

LISTING_SECONDS = 30  # The first call starts adb's server.

INSTALL = "Install Android's platform tools (`apt install adb`, `brew install android-platform-tools`)."
PLUG_IN = "Plug it in with USB debugging turned on, or use `adb connect`; `palmtop devices` lists what is attached."
READY = "device"  # the state that adb lists for a device that is connected and authorised
STATES = {
    "unauthorized": "It has not authorised this computer. Unlock it and accept the prompt to allow USB debugging.",
    "offline": "It is offline. Plug it in again, or run `adb reconnect offline`.",
    "no permissions": "You may not open its USB port. Add a udev rule for it and join the plugdev group.",
}
SERIAL_AND_STATE = re.compile(
    r"(.+?)\s+(device|unauthorized|offline|no permissions|authorizing|connecting|bootloader|recovery|rescue|sideload"
    r"|host|detached|unknown)(?:\s|$)"
)


class Attached(NamedTuple):
    """A device that adb's server knows. `model` is "" until it is authorised."""

    serial: str
    state: str
    model: str

    @property
    def device(self) -> str:
        return f"adb:{self.serial}"

    @property
    def problem(self) -> str | None:
        """Why the device cannot be used and what to do about it, or None if it is ready."""
        if self.state == READY:
            return None
        return STATES.get(self.state, f"adb calls its state `{self.state}`. Wait until Android has started on it.")


def attached() -> list[Attached]:
    """List the devices that adb's server knows. The list is empty if adb is not installed."""
    if not shutil.which("adb"):
        return []
    try:
        listing = subprocess.run(
            ["adb", "devices", "-l"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=LISTING_SECONDS,
            check=True,
        ).stdout
    except subprocess.TimeoutExpired:
        raise DeviceError("adb's server does not answer. Run `adb kill-server` and try again.") from None
    except subprocess.CalledProcessError as error:
        error_text = error.stderr.strip().rpartition("\n")[2]
        raise DeviceError(f"adb cannot list devices ({error_text}). Check that `adb devices` works.") from None
    return parse_listing(listing)


def parse_listing(listing: str) -> list[Attached]:
    """Parse the output of `adb devices -l`, in which both a serial and a state can contain spaces."""
    found = []
    for line in listing.partition("List of devices attached")[2].splitlines():
        if match := SERIAL_AND_STATE.match(line):
            model = re.search(r" model:(\S+)", line)
            found.append(Attached(match[1], match[2], model[1].replace("_", " ") if model else ""))
    return found


class Adb:
    """The `Transport` to the phone with this serial. With no serial, exactly one usable phone must be attached."""

    folder = "/data/local/tmp/palmtop"  # The one place where the shell user may both write and execute.

    def __init__(self, serial: str = "") -> None:
        if not shutil.which("adb"):
            raise DeviceError(f"A phone is reached through adb, which is not on the PATH. {INSTALL}")
        phone = _choose(attached(), serial or os.environ.get("ANDROID_SERIAL", ""))
        if phone.problem:
            raise DeviceError(f"Cannot use {phone.device}. {phone.problem}")
        self.device = phone.device
        self._adb = ["adb", "-s", phone.serial]

    def shell_command(self) -> list[str]:
        return [*self._adb, "shell", "-T", "sh"]

    def push_command(self, source: Path, destination: str) -> list[str]:
        return [*self._adb, "push", str(source.absolute()), destination]

    def reverse_command(self, *arguments: str) -> list[str]:
        """Return an `adb reverse` command, which manages the forwarding of the phone's ports to this machine."""
        return [*self._adb, "reverse", *arguments]

    def remedy(self, error_text: str) -> str:
        if "support PTY args" in error_text:
            return "palmtop needs Android 7 or later."
        known = (remedy for state, remedy in STATES.items() if state in error_text)
        return next(known, "Check its cable or Wi-Fi, and that `adb devices` still lists it.")


def _choose(phones: list[Attached], serial: str) -> Attached:
    names = ", ".join(phone.device for phone in phones)
    if serial:
        for phone in phones:
            if phone.serial == serial:
                return phone
        raise DeviceError(f"adb:{serial} is not attached. " + (f"These are: {names}." if phones else PLUG_IN))
    if not phones:
        raise DeviceError(f"No phone is attached. {PLUG_IN}")
    ready = [phone for phone in phones if not phone.problem]
    candidates = ready or phones  # If the only phone is not ready, it is still chosen, and the caller reports why.
    if len(candidates) > 1:
        raise DeviceError(f"Several phones are attached. Name one with --device: {names}.")
    return candidates[0]
