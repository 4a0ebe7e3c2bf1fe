import pytest

from palmtop.backends.web.browser.executable import engine_capabilities


@pytest.fixture
def instruction_sets(browser):
    """Those that this browser runs on this processor, slowest first."""
    return engine_capabilities(browser, "wasm")["instruction_sets"]
