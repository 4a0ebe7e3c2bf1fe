import pytest

from palmtop.backends.web.browser.executable import query_runtime


@pytest.fixture
def instruction_sets(browser):
    """Those that this browser runs on this processor, slowest first."""
    return query_runtime(browser, "wasm")["instruction_sets"]
