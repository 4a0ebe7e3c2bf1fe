import os
import shutil

import pytest


def chromium_path():
    if not (browser := os.environ.get("PALMTOP_BROWSER") or shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH, nor in PALMTOP_BROWSER")
    return browser
