import os

import pytest

from palmtop import UnsupportedError
from palmtop.backends.backend import find_backend
from palmtop.backends.shaders import search
from palmtop.backends.shaders.target import ShaderTiles


@pytest.fixture(autouse=True)
def _default_tiles(monkeypatch):
    """The search takes seconds, and its choice would vary with the machine's load."""
    monkeypatch.setattr(search, "best_tiles", lambda adapter: ShaderTiles())


def available(name):
    try:
        find_backend(name).capabilities()
    except UnsupportedError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    return name


@pytest.fixture(params=["vulkan", "opencl"])
def backend(request):
    return available(request.param)


@pytest.fixture
def vulkan():
    return available("vulkan")


@pytest.fixture
def opencl():
    return available("opencl")
