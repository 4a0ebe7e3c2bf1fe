import pytest
from webnn_browser import find_webnn_browser

from palmtop.backends.web.browser.shared import shared_page


@pytest.fixture(scope="session")
def _kept_open():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PALMTOP_BROWSER", find_webnn_browser())
        with shared_page() as page:
            patch.undo()
            yield page


@pytest.fixture
def page(_kept_open, monkeypatch):
    """The tab that compiled models run in."""
    monkeypatch.setenv("PALMTOP_BROWSER", find_webnn_browser())
    return _kept_open
