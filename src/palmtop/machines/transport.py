"""The interface that adb and ssh share: each is a program that reaches a shell on another machine."""

from pathlib import Path
from typing import Protocol


class Transport(Protocol):
    """Builds command lines and explains their failures. A `Link` runs them."""

    device: str
    """The device's name, as `--device` takes it."""
    folder: str
    """The folder for palmtop's files on the device, as a shell expression."""

    def shell_command(self) -> list[str]:
        """Return a command that starts a POSIX shell on the device, reading the command's input with no terminal."""

    def push_command(self, source: Path, destination: str) -> list[str]:
        """Return a command that copies a file to an absolute path on the device. It also gets the file as its input."""

    def remedy(self, error_text: str) -> str:
        """Say what to do about a failure, given what the command printed, which may be nothing."""
