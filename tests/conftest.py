import os
import signal

import pytest
from guards import guarded_bytes, guarded_empty

from palmtop.backends.cpu.runtime import executable as runtime

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read when a test imports ONNX Runtime.

pytest_plugins = ["stand_ins.fixtures"]


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_is_heard():
    """A shell's background job ignores SIGINT, and so would every process that a test starts in it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _temporary_cache(tmp_path_factory):
    """Keep the tests, and the processes that they start, out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PALMTOP_CACHE_DIR", str(tmp_path_factory.mktemp("palmtop-cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _limits_measured_once():
    """Every profile would spend seconds on this machine's limits again."""
    from palmtop.profiling.executors.local import LocalExecutor

    def limits(executor, settings):
        key = settings.backend, settings.accelerator, settings.threads, os.environ.get("PALMTOP_ISA")
        if key not in known:
            known[key] = measure(executor, settings)
        return known[key]

    known, measure = {}, LocalExecutor.limits
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalExecutor, "limits", limits)
        yield


@pytest.fixture
def guards(monkeypatch):
    monkeypatch.setattr(runtime, "_allocate_arena", lambda size: guarded_bytes(size, alignment=64))
    monkeypatch.setattr(runtime, "empty", guarded_empty)


@pytest.fixture(scope="session")
def browser():
    """Keeps the tab that compiled models run in, so that the tests start one browser between them."""
    from palmtop.backends.web.browser.shared import shared_page

    with shared_page() as page:
        yield page
