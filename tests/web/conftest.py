import onnx
import pytest
from profiling_fakes import linear_model

from palmtop.machines import browser as browsers


@pytest.fixture(scope="session")
def chromium():
    """For the tests that need tabs of their own."""
    with browsers.launch() as launched:
        yield launched


@pytest.fixture
def model(tmp_path):
    onnx.save(linear_model(width=128), tmp_path / "model.onnx")
    return str(tmp_path / "model.onnx")
