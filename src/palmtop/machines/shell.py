"""A shell on another machine, kept open so that a script costs one round trip and no new connection."""

import os
import secrets
import select
import subprocess
import tempfile
import time
from collections.abc import Callable, Generator
from contextlib import suppress

from palmtop.errors import DeviceError
from palmtop.machines.transport import Transport

ANSWER_SECONDS = 90.0
"""How long a device may take over something that should be immediate."""
CHECK_EVERY_SECONDS = 15.0
PARTING_SECONDS = 5.0


class ScriptError(DeviceError):
    """The device ran a script, which failed."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class Shell:
    """One thread at a time may run scripts, and any may `hang_up`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        # adb exits with 0 when the connection drops, so only this mark shows that a script has ended.
        self._mark = f"end-{secrets.token_hex(8)} "
        self._received = bytearray()
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
        self._answered = False
        self._process = subprocess.Popen(
            transport.shell(),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._complaints,
            start_new_session=True,  # It has no terminal to prompt on, and Ctrl-C reaches only palmtop.
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._poll = select.poll()
        self._poll.register(self._output, select.POLLIN)

    def lines(self, script: str, patience: float, check: Callable[[], object] = bool) -> Generator[str, None, int]:
        """Yield what `script` prints, and return its status. Its input stays open and empty until the shell closes.

        It may be silent for `patience` seconds, during which `check` is called now and then and may raise.
        """
        # The braces keep a script that was cut short from running. A login script may print before the first mark.
        with suppress(BrokenPipeError, ValueError):  # Reading will tell why it has closed.
            unsent = os.fsencode(f'{{ echo "{self._mark}"\n{script}\necho "{self._mark}$?"; }} 2>&1\n')
            while unsent:
                unsent = unsent[self._input.write(unsent) :]
        while self._mark not in self._line(ANSWER_SECONDS, check):
            pass
        self._answered = True
        while True:
            text, ended, status = self._line(patience, check).partition(self._mark)
            if text or not ended:
                yield text
            if ended:
                return int(status)

    def hang_up(self) -> None:
        """End the shell's input, so that it and whatever it runs exit. If the device is deaf, cut the line."""
        self._input.close()
        try:
            self._process.wait(PARTING_SECONDS)
        except subprocess.TimeoutExpired:
            self.cut()

    def cut(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self._input.close()
        self.cut()
        self._output.close()
        self._complaints.close()

    def _line(self, patience: float, check: Callable[[], object]) -> str:
        deadline, searched = time.monotonic() + patience, 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched = len(self._received)
            if self._poll.poll(1000 * min(CHECK_EVERY_SECONDS, patience)):
                if not (data := self._output.read(1 << 16)):
                    self.hang_up()
                    raise self._failure("The connection to {} was lost" if self._answered else "Cannot reach {}")
                self._received += data
                deadline = time.monotonic() + patience
            elif time.monotonic() < deadline:
                check()
            else:
                self.cut()
                raise self._failure(f"{{}} has been silent for {patience:.0f} seconds")
        line = self._received[:end].decode(errors="replace")
        del self._received[: end + 1]
        return line

    def _failure(self, what: str) -> DeviceError:
        self._complaints.seek(0)
        return failure(self._transport, what.format(self._transport.device), self._complaints.read())


def failure(transport: Transport, what: str, printed: bytes) -> DeviceError:
    """`what` went wrong, in the transport's own last words too, with its remedy."""
    complaint = printed.decode(errors="replace").strip()
    last = complaint.rpartition("\n")[2].rstrip(".")
    return DeviceError(f"{what}{f' ({last})' if last else ''}. {transport.remedy(complaint)}")
