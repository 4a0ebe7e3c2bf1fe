"""What adb and ssh have in common: each is a program that reaches a shell on another machine."""

from pathlib import Path
from typing import Protocol


class Transport(Protocol):
    """Gives command lines and explains their failures. `Link` runs them."""

    device: str
    """As `--device` spells it."""
    folder: str
    """Where palmtop keeps its files on the device, as a shell would be told."""

    def shell(self) -> list[str]:
        """Starts a POSIX shell on the device that reads this command's input, with no terminal between them."""

    def push(self, source: Path, destination: str) -> list[str]:
        """Copies a file to an absolute path on the device. The command also gets the file as its input."""

    def remedy(self, complaint: str) -> str:
        """What to do about a failure, given what the command printed, which may be nothing."""
