import exports
import pytest

from palmtop.backends.native.platforms import PLATFORMS
from palmtop.backends.settings import Settings
from palmtop.exporting.library import build_library


@pytest.fixture(scope="session")
def text_graph():
    return exports.text_graph()


@pytest.fixture(scope="session")
def text_library(text_graph, tmp_path_factory):
    return build_library(text_graph, Settings(threads=0), PLATFORMS["linux-x64"], tmp_path_factory.mktemp("library"))
