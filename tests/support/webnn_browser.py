"""The one Chromium with WebNN that the tests can install. Debian's is built without it."""

import os
import sys
from pathlib import Path

import pytest


def find_webnn_browser():
    """Where scripts/test puts it."""
    executable = Path(sys.prefix, "webnn-chromium", "chromium")
    if not executable.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{executable} is missing. scripts/test installs it.")
    return str(executable)
