"""One setting in a tab of its own, with the methods of `benchmarks.process.Worker`. `session.js` is the other end."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from benchmarks.cache import Cache, StepError
from benchmarks.engine import Job, UnavailableError
from benchmarks.engines.onnxruntime import SLOW_FUSIONS
from benchmarks.web.settings import peer_scripts
from benchmarks.worker import TURN_RUNS, TURN_SECONDS, WARM_SECONDS, Ready
from palmtop import PalmtopError, UnsupportedError, compiler
from palmtop.backends.settings import Settings
from palmtop.backends.web.browser.executable import serve_build
from palmtop.machines.browser import Browser

SESSION = "session.js"
FIRST_RUNS, FIRST_SECONDS = 2, 0.5
"""Untimed, while the browser optimises the functions that turn out to be busy."""
REST_SECONDS = 0.05
"""For the threads of the tab before to stop spinning."""


class Tab:
    ready = Ready("fp32", filled_cache=False)

    def __init__(self, browser: Browser, cache: Cache, job: Job) -> None:
        options = job.setting.options
        with ExitStack() as cleanup, _as_step():
            self._page = page = cleanup.enter_context(browser.open())
            page.serve(SESSION, Path(__file__).with_name(SESSION))
            if job.setting.is_peer:
                page.serve("peer", peer_scripts(cache))
                page.serve("model.onnx", Path(job.source))
                page.call(SESSION, "openPeer", options, job.threads, job.sizes, sorted(SLOW_FUSIONS))
            else:
                settings = Settings(options["backend"], job.setting.precision)
                artifact = compiler.Compilation(compiler.Job(job.source, settings)).build()
                chosen = {"threads": job.threads, **options["options"]}
                page.call(SESSION, "openPalmtop", *serve_build(page, "model", artifact, options["backend"], chosen))
            page.call(SESSION, "repeat", dict(job.inputs), FIRST_RUNS, FIRST_SECONDS)
            self._inputs, self._cleanup = dict(job.inputs), cleanup.pop_all()

    def call(self, method: str, *arguments: object) -> Any:
        with _as_step():
            if method != "turn":
                return self._page.call(SESSION, {"peak_bytes": "memoryBytes"}.get(method, method), *arguments)
            time.sleep(REST_SECONDS)
            return self._page.call(SESSION, "turn", self._inputs, WARM_SECONDS, TURN_RUNS, TURN_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()


@contextmanager
def _as_step() -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise UnavailableError(error) from error
    except PalmtopError as error:
        raise StepError(error) from error
