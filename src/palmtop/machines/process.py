"""Call a function in a fresh Python process on this machine.

The function's memory and start-up time are then independent of the caller's. Unlike `multiprocessing`, this never
imports the caller's `__main__`, so a script needs no `if __name__ == "__main__"` guard.
"""

import math
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

from palmtop.errors import PalmtopError

Progress: TypeAlias = Callable[[str], None]
Result = TypeVar("Result")
Message = TypeVar("Message")

_deadline = ContextVar("deadline", default=math.inf)


class OutOfTimeError(Exception):
    """A `time_box` ran out."""


@contextmanager
def time_box(seconds: float) -> Iterator[None]:
    """Set a deadline. A process started in the block is killed at the deadline, and `OutOfTimeError` is raised."""
    token = _deadline.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def seconds_left() -> float:
    """Return the time until the current `time_box` ends, which is infinite outside one."""
    return _deadline.get() - time.monotonic()


@contextmanager
def alarm(seconds: float, on_timeout: Callable[[], object]) -> Iterator[None]:
    """Call `on_timeout`, on another thread, if the block takes longer than `seconds`."""
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), on_timeout)
    timer.daemon = True
    try:
        timer.start()
        yield
    finally:
        timer.cancel()


def call_in_fresh_process(function: Callable[[Progress], Result], progress: Progress = lambda message: None) -> Result:
    """Return `function(progress)`, or raise its error. The function and its result must be picklable."""
    with closing(stream_from_fresh_process(function)) as messages:
        while True:
            try:
                progress(next(messages))
            except StopIteration as end:
                result: Result = end.value
                return result


def stream_from_fresh_process(
    function: Callable[[Callable[[Message], None]], Result],
) -> Generator[Message, None, Result]:
    """Yield the messages that `function(send)` sends, and return its result. Closing the generator kills the child."""
    import subprocess  # Not at the top: the child imports this module too, and its size is being measured.

    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        start_new_session=True,  # Ctrl-C reaches only the caller, which then ends the child.
    ) as child:
        assert child.stdin and child.stdout
        try:
            with alarm(seconds_left(), child.kill):
                pickle.dump(function, child.stdin, pickle.HIGHEST_PROTOCOL)
                child.stdin.flush()
                kind, value = pickle.load(child.stdout)
                while kind == "message":
                    yield value
                    kind, value = pickle.load(child.stdout)
                child.wait()
        except BaseException as error:
            child.kill()
            child.wait()
            with suppress(BrokenPipeError):
                child.stdin.close()
            if isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError):
                if seconds_left() <= 0:
                    raise OutOfTimeError from None
                raise PalmtopError(_describe_exit(child.returncode)) from None
            raise
    if kind == "error":
        raise value
    result: Result = value
    return result


def _describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "The process that ran the model was killed, most likely for lack of memory. Try smaller inputs."
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"The process that ran the model ended early ({cause}). Please report this, with the model and options."


def _serve() -> None:
    """Run in the child: read one function from standard input, call it, and reply on the original standard output."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not mix with the replies.

    def reply(kind: str, value: Any) -> None:
        replies.write(pickle.dumps((kind, value), pickle.HIGHEST_PROTOCOL))
        replies.flush()

    def end_with_caller() -> None:
        os.read(0, 1)  # Returns when the pipe closes, however the caller died.
        os._exit(1)

    try:
        function = pickle.load(sys.stdin.buffer)
        threading.Thread(target=end_with_caller, daemon=True).start()
        reply("result", function(lambda message: reply("message", message)))
    except PalmtopError as error:
        reply("error", error)
    except MemoryError:
        reply("error", PalmtopError("There is not enough memory to run the model. Try smaller inputs."))
    except Exception:
        import traceback

        reply("error", RuntimeError(f"in the process that ran the model:\n{traceback.format_exc()}"))


if __name__ == "__main__":
    _serve()
