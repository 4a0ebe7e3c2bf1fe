"""Arithmetic on sizes, and Resize, in Core ML's 32-bit integers."""

import pytest
from mil_programs import Reloaded
from onnx_exports import parse_model
from size_models import check_sizes_on

from palmtop.backends.coreml.package import write_package
from palmtop.backends.settings import Settings
from palmtop.errors import UnsupportedError
from palmtop.importers.onnx import load
from palmtop.passes import optimize

pytestmark = pytest.mark.slow


def test_sizes_match_numpy(tmp_path_factory):
    def runner(graph):
        path = tmp_path_factory.mktemp("coreml") / "model.mlpackage"
        write_package(graph, Settings("coreml", options=(("n", "1..100"),)), path)
        return Reloaded(path).predict

    check_sizes_on(runner)


def test_positions_that_would_overflow_are_refused(tmp_path):
    model = parse_model("float[n] x, float[m] z", "s = Shape(z)  y = Resize(x, , , s)")
    settings = Settings("coreml", options=(("n", "1..50000"), ("m", "1..50000")))
    with pytest.raises(UnsupportedError, match="smaller ranges"):
        write_package(optimize(load(model)[0]), settings, tmp_path / "model.mlpackage")
