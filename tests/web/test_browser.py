"""Starting a browser, talking to a page, and leaving nothing behind."""

import http.client
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from stand_ins.fixtures import wait_until

from palmtop.errors import DeviceError, UnsupportedError
from palmtop.machines import browser as browsers
from palmtop.machines.process import OutOfTimeError, time_box
from palmtop.machines.server import PageServer


def test_the_server_has_only_its_files_and_only_under_its_path():
    with closing(PageServer(isolated=True)) as server, closing(PageServer(isolated=True)) as other:
        server.files["weights.bin"] = b"given"

        def get(path):
            with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
                connection.request("GET", path)
                response = connection.getresponse()
                return response.read() if response.status == 200 else response.status

        assert server.server_address[0] == "127.0.0.1" and len(server.root) > 20
        assert get(f"{server.root}weights.bin") == b"given"
        assert {get(x) for x in ("/", "/weights.bin", f"{other.root}weights.bin", f"{server.root}../page.py")} == {404}


def test_a_missing_browser_names_the_remedy(monkeypatch):
    monkeypatch.setenv("PALMTOP_BROWSER", "/no/such/chrome")
    with pytest.raises(UnsupportedError, match="PALMTOP_BROWSER is '/no/such/chrome', which is not a program"):
        browsers.find_browser()
    monkeypatch.delenv("PALMTOP_BROWSER")
    monkeypatch.setattr(browsers, "PROGRAMS", ("no-such-chrome",))
    with pytest.raises(UnsupportedError, match=r"No browser was found\. Install Chrome"):
        browsers.find_browser()


def test_a_browser_that_does_not_start_says_why(tmp_path):
    (program := tmp_path / "chrome").write_text("#!/bin/sh\necho libnss3.so is missing >&2\n")
    program.chmod(0o755)
    with pytest.raises(UnsupportedError, match=r"did not start.*libnss3\.so is missing"), browsers.launch(str(program)):
        pass


@pytest.mark.slow
def test_arrays_travel_both_ways(browser):
    arrays = [np.array(-(2**62)), np.ones((0, 3), np.float32), np.eye(3, dtype=bool), np.arange(6, dtype=np.uint8)[::2]]
    for sent, returned in zip(arrays, browser.evaluate("(arrays) => arrays", arrays), strict=True):
        np.testing.assert_array_equal(returned, sent, strict=True)


@pytest.mark.slow
def test_the_late_answer_of_an_abandoned_call_is_not_taken_for_the_next(browser):
    with pytest.raises(OutOfTimeError), time_box(0):
        browser.evaluate("() => new Promise((resolve) => setTimeout(resolve, 300, 'late'))")
    assert browser.evaluate("() => 'next'") == "next"


@pytest.mark.slow
def test_a_crashed_tab_is_an_error_and_the_next_tab_works(chromium):
    before = chromium.processes()
    with chromium.open() as page:
        for process in chromium.processes().keys() - before.keys():
            with suppress(psutil.NoSuchProcess):
                if "--type=renderer" in " ".join(psutil.Process(process).cmdline()):
                    psutil.Process(process).kill()
        for _ in range(2):
            with pytest.raises(DeviceError, match="tab crashed"):
                page.evaluate("() => new Promise(() => {})")
    with chromium.open() as page:
        assert page.evaluate("() => crossOriginIsolated")


@pytest.mark.slow
def test_nothing_is_left_when_python_is_killed_in_the_middle_of_a_run():
    script = """if 1:
        from palmtop.machines.browser import launch
        with launch() as browser, browser.open() as page:
            page.evaluate("() => void setTimeout(() => { for (;;); }, 50)")
            print(flush=True)
            page.evaluate("() => new Promise(() => {})")
    """
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as python:
        try:
            python.stdout.readline()
            started = psutil.Process(python.pid).children(recursive=True)
            (profile,) = (Path(x.partition("=")[2]) for x in started[0].cmdline() if x.startswith("--user-data-dir="))
            assert len(started) > 3 and any(profile.iterdir())
        finally:
            python.kill()

    def has_ended(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: all(map(has_ended, started)) and not profile.exists())
