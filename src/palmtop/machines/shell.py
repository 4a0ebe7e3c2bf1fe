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
EXIT_SECONDS = 5.0
"""How long a shell may take to exit once its input is closed."""


class ScriptError(DeviceError):
    """The device ran a script, which failed."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class Shell:
    """A running shell. Only one thread at a time may run scripts in it, but any thread may call `hang_up`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        # adb exits with 0 when the connection drops, so only this mark shows that a script has ended.
        self._mark = f"end-{secrets.token_hex(8)} "
        self._received = bytearray()
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._answered = False
        self._process = subprocess.Popen(
            transport.shell_command(),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            start_new_session=True,  # It has no terminal to prompt on, and Ctrl-C reaches only palmtop.
        )
        assert self._process.stdin and self._process.stdout
        self._input = self._process.stdin
        self._output = self._process.stdout
        self._poll = select.poll()
        self._poll.register(self._output, select.POLLIN)

    def lines(
        self, script: str, timeout: float, check: Callable[[], object] = lambda: None
    ) -> Generator[str, None, int]:
        """Yield the lines that `script` prints, and return its status. Its input stays open until the shell closes.

        The script may be silent for `timeout` seconds, during which `check` is called now and then and may raise.
        """
        # The braces keep a script that was cut short from running. A login script may print before the first mark.
        with suppress(BrokenPipeError, ValueError):  # If the shell has closed, the read below reports why.
            unsent = os.fsencode(f'{{ echo "{self._mark}"\n{script}\necho "{self._mark}$?"; }} 2>&1\n')
            while unsent:
                unsent = unsent[self._input.write(unsent) :]
        while self._mark not in self._line(ANSWER_SECONDS, check):
            pass
        self._answered = True
        while True:
            text, ended, status = self._line(timeout, check).partition(self._mark)
            if text or not ended:
                yield text
            if ended:
                return int(status)

    def hang_up(self) -> None:
        """Close the shell's input, so that it and whatever it runs exit. Kill the connection if they do not."""
        self._input.close()
        try:
            self._process.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self._input.close()
        self.kill()
        self._output.close()
        self._stderr.close()

    def _line(self, timeout: float, check: Callable[[], object]) -> str:
        deadline = time.monotonic() + timeout
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched = len(self._received)
            if self._poll.poll(1000 * min(CHECK_EVERY_SECONDS, timeout)):
                data = self._output.read(1 << 16)
                if not data:
                    self.hang_up()
                    raise self._failure("The connection to {} was lost" if self._answered else "Cannot reach {}")
                self._received += data
                deadline = time.monotonic() + timeout
            elif time.monotonic() < deadline:
                check()
            else:
                self.kill()
                raise self._failure(f"{{}} has been silent for {timeout:.0f} seconds")
        line = self._received[:end].decode(errors="replace")
        del self._received[: end + 1]
        return line

    def _failure(self, what: str) -> DeviceError:
        self._stderr.seek(0)
        return failure(self._transport, what.format(self._transport.device), self._stderr.read())


def failure(transport: Transport, what: str, printed: bytes) -> DeviceError:
    """Make an error that says `what` went wrong, quotes the transport's last line of output, and gives a remedy."""
    error_text = printed.decode(errors="replace").strip()
    last = error_text.rpartition("\n")[2].rstrip(".")
    return DeviceError(f"{what}{f' ({last})' if last else ''}. {transport.remedy(error_text)}")
