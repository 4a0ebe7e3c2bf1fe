"""A worker, seen from outside. It is stopped whenever it has nothing to do, because engines' idle threads spin."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from time import perf_counter
from typing import Any, Self

from benchmarks.cache import ROOT, StepError
from benchmarks.engine import UnavailableError
from benchmarks.worker import Ready


class Worker:
    """`startup` is the seconds from before the process existed until its first result."""

    module = "benchmarks.worker"  # whose `serve` the process runs

    def __init__(self, job: object, **variables: str) -> None:
        # NumPy's BLAS would start threads that no engine uses. Bytecode is cached, as in any installed package.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""} | variables
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        start = perf_counter()
        self.process = subprocess.Popen(
            [sys.executable, "-c", f"from {self.module} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            cwd=ROOT,
            env=environment,
            process_group=0,  # If the benchmark is killed, the kernel hangs up on a stopped group that it leaves.
        )
        try:
            self.ready: Ready = self.exchange(job)
        except BaseException:
            self.close()
            raise
        self.startup = perf_counter() - start

    def call(self, method: str, *arguments: object) -> Any:
        """Call a method of the worker's `Session`."""
        return self.exchange((method, arguments))

    def exchange(self, request: object) -> Any:
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            reply = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError) as error:
            status = self.process.wait()
            self.log.seek(0)
            last_line = self.log.read().strip().rpartition("\n")[2]
            raise StepError(f"exit status {status}: {last_line}") from error
        if isinstance(reply, UnavailableError):
            raise reply
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return reply

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        self.log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
