"""An open connection to a phone or board: run scripts on it, stream a program's output from it, copy files to it."""

import subprocess
import threading
from base64 import b64encode
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from shlex import quote
from typing import Self

from palmtop.errors import DeviceError, SettingsError
from palmtop.machines import shell
from palmtop.machines.adb import Adb
from palmtop.machines.probe import probe_through
from palmtop.machines.process import OutOfTimeError, alarm, seconds_left
from palmtop.machines.shell import ScriptError, Shell, failure
from palmtop.machines.ssh import Ssh
from palmtop.machines.transport import Transport

MAX_BYTES_IN_A_SCRIPT = 8192
"""A file up to this size is sent inside a script, which is quicker than opening a connection to copy it."""
MIN_BYTES_PER_SECOND = 100_000
"""The slowest copy that does not time out."""
MAX_SILENT_SECONDS = 900.0
"""How long a program may print nothing, on a device that still answers, before it counts as hung."""


def connect(device: str) -> "Link":
    """Open a link to `device`, which is `adb:SERIAL`, `adb` for the only attached phone, or `ssh:HOST`."""
    match device.partition(":"):
        case ("adb", "", ""):
            return Link(Adb())
        case ("adb", _, serial) if serial:
            return Link(Adb(serial))
        case ("ssh", _, host):
            return Link(Ssh(host))
    raise SettingsError(f"There is no device called {device!r}. Use local, adb, adb:SERIAL or ssh:HOST.")


class Link:
    """A connection that any thread may use. Closing it makes the calls in other threads raise `DeviceError`."""

    def __init__(self, transport: Transport) -> None:
        self.device = transport.device
        self.folder = transport.folder
        self.probe = probe_through(self.run)
        self._transport = transport
        self._shell = Shell(transport)
        self._lock = threading.Lock()
        self._lost: DeviceError | None = None  # why the link can no longer be used
        self._idle: list[Shell] = []  # shells that finished streaming, kept for reuse
        self._stops: list[Callable[[], None]] = []  # each ends a stream or a copy that is in progress

    def run(self, script: str) -> str:
        """Run a short script and return what it prints. All such scripts share one long-lived shell."""
        with self._lock:
            if self._lost:
                raise DeviceError(*self._lost.args)
            printed: list[str] = []
            lines = self._shell.lines(f"{{ {script}\n}} </dev/null", shell.ANSWER_SECONDS)
            try:
                while True:
                    printed.append(f"{next(lines)}\n")
            except StopIteration as end:
                status = end.value
            except BaseException as error:  # The unread output would be mistaken for the next script's.
                self._lost = error if isinstance(error, DeviceError) else self._closed()
                raise
        if status:
            reason = printed[-1].strip() if printed else f"exit status {status}"
            raise ScriptError(f"A command failed on {self.device}: {reason}", status)
        return "".join(printed)

    def stream(self, script: str) -> Generator[str, None, None]:
        """Run a long script in its own shell and yield its lines. Closing the generator closes the script's input."""
        with self._lock:
            own_shell = self._idle.pop() if self._idle else Shell(self._transport)
        try:
            with self._stoppable(own_shell.kill):
                status = yield from own_shell.lines(f"({script})", MAX_SILENT_SECONDS, lambda: self.run("true"))
        except BaseException:
            own_shell.close()
            raise
        self._idle.append(own_shell)
        if status:
            raise ScriptError(f"A program on {self.device} ended with status {status}.", status)

    def push(self, source: Path, destination: str) -> None:
        """Copy a file to the absolute path `destination`. After a failure, part of the file may be left there."""
        size = source.stat().st_size
        if size <= MAX_BYTES_IN_A_SCRIPT:
            self.run(f"echo {b64encode(source.read_bytes()).decode()} | base64 -d >{quote(destination)}")
            return
        seconds = shell.ANSWER_SECONDS + size / MIN_BYTES_PER_SECOND
        command = self._transport.push_command(source, destination)
        with (
            source.open("rb") as data,
            subprocess.Popen(
                command, stdin=data, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
            ) as process,
            self._stoppable(process.kill),
        ):
            printed = self._wait_for(process, seconds)
            if process.returncode and (b"No space left" in printed or b"quota exceeded" in printed):
                raise DeviceError(f"The storage of {self.device} is full. Free some space on it.")
            if process.returncode:
                raise failure(self._transport, f"Cannot copy a file to {self.device}", printed)

    def close(self) -> None:
        self._lost = self._closed()
        for stop in self._stops.copy():
            stop()
        self._shell.hang_up()
        with self._lock:
            for finished in (self._shell, *self._idle):
                finished.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait_for(self, process: "subprocess.Popen[bytes]", seconds: float) -> bytes:
        """Return what a copying process printed, checking now and then that the device still answers."""
        for _ in range(int(seconds / shell.CHECK_EVERY_SECONDS) + 1):
            try:
                return process.communicate(timeout=shell.CHECK_EVERY_SECONDS)[0]
            except subprocess.TimeoutExpired:
                self.run("true")
        raise failure(self._transport, f"Copying a file to {self.device} did not end in {seconds:.0f} seconds", b"")

    @contextmanager
    def _stoppable(self, stop: Callable[[], None]) -> Iterator[None]:
        """Calls `stop` if the block fails, the link is closed, or the caller's `time_box` runs out."""
        self._stops.append(stop)
        try:
            if self._lost:
                raise DeviceError(*self._lost.args)
            with alarm(seconds_left(), stop):
                yield
        except BaseException as error:
            stop()
            if isinstance(error, DeviceError) and seconds_left() <= 0:
                raise OutOfTimeError from None
            raise
        finally:
            self._stops.remove(stop)

    def _closed(self) -> DeviceError:
        return DeviceError(f"The connection to {self.device} was closed.")
