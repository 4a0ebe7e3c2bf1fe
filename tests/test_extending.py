"""Each kind of thing in docs/internals/extending.md, added from here with no list edited. `op_cases` has the new op."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from op_cases import UnitLength
from profiling_fakes import linear_model
from safetensors.numpy import save_file

import palmtop
from palmtop.backends.backend import Backend, find_backend
from palmtop.backends.cpu import extensions, isa
from palmtop.backends.cpu.host import host_isa
from palmtop.backends.registry import BACKENDS, BackendEntry, backend_names
from palmtop.backends.web.browser.backend import BrowserBackend
from palmtop.cli import main
from palmtop.graph import FLOAT32, Graph, Input, ops, symbol
from palmtop.importers.families.layers import linear
from palmtop.importers.families.registry import FAMILIES, reads
from palmtop.importers.onnx.registry import CONVERTERS, converts

X = np.random.default_rng(0).standard_normal((3, 64), np.float32)


@pytest.fixture(autouse=True)
def _forgotten_afterwards():
    with patch.dict(FAMILIES), patch.dict(CONVERTERS), patch.dict(isa.ISAS):
        yield


def assert_same_as_usual(model):
    with palmtop.compile(linear_model()) as usual:
        np.testing.assert_allclose(model.run({"x": X})["y"], usual.run({"x": X})["y"], atol=1e-4)


def test_an_op():
    @converts("com.example.Unit")
    def unit(context, x, epsilon=1e-5):
        return UnitLength(epsilon)(x)

    source = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20, "com.example" : 1]>
        model (float[n, 64] x) => (float[n, 64] y) { y = com.example.Unit <epsilon = 0.5> (x) }
    """)
    with palmtop.compile(source) as model:
        np.testing.assert_allclose(model.run({"x": X})["y"], X / np.sqrt((X * X).sum(1, keepdims=True) + 0.5), 1e-5)


def test_a_family(tmp_path):
    @reads("perceptron")
    class Perceptron:
        def __init__(self, config):
            self.width = config.integer("width")

        def build(self, checkpoint):
            x = Input("x", FLOAT32, (symbol("batch"), self.width))()
            return Graph((x,), {"y": ops.relu(linear(checkpoint / "dense", x))})

    (tmp_path / "config.json").write_text(json.dumps({"model_type": "perceptron", "width": 64}))
    save_file({"dense.weight": X, "dense.bias": X[0, :3].copy()}, tmp_path / "model.safetensors")
    with palmtop.compile(tmp_path) as model:
        np.testing.assert_allclose(model.run({"x": X})["y"], np.maximum(X @ X.T + X[0, :3], 0), atol=1e-4)


def test_an_instruction_set(monkeypatch):
    monkeypatch.delenv("PALMTOP_ISA", raising=False)
    usual = host_isa()
    isa.ISAS["few-registers"] = replace(usual, name="few-registers", registers=12)
    with palmtop.compile(linear_model()) as model:
        assert model.details["instruction_set"] == "few-registers"
        monkeypatch.setenv("PALMTOP_ISA", usual.name)
        assert_same_as_usual(model)


def test_every_extension_that_an_instruction_set_names_can_be_detected():
    for each in isa.ISAS.values():
        assert each.features <= extensions.BY_ARCHITECTURE[each.architecture.name].keys(), each.name


def test_a_backend(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).with_name("more_backends"))
    monkeypatch.setitem(BACKENDS, "reference", BackendEntry("reference:ReferenceBackend"))
    onnx.save(linear_model(), path := tmp_path / "model.onnx")
    for is_cached in False, True:
        with palmtop.compile(path, backend="reference") as model:
            assert (model.details["engine"], model.from_cache) == ("ONNX's evaluator", is_cached)
            assert_same_as_usual(model)
    for precision, refusal in ("int8", "cannot run int8"), ("auto", "Name a --precision"):
        with pytest.raises(palmtop.UnsupportedError, match=refusal):
            palmtop.compile(path, backend="reference", precision=precision)
    assert "'reference'" in CliRunner().invoke(main, ["profile", "-b", "referee"]).output


@pytest.mark.parametrize("name", backend_names())
def test_what_a_backend_declares_matches_the_methods_that_it_has(name):
    backend, entry = find_backend(name), BACKENDS[name]

    def overrides(method):
        return getattr(type(backend), method) is not getattr(Backend, method)

    assert backend.supports_auto == overrides("estimate")
    assert entry.has_native_runtime == overrides("build_native") == overrides("native_capabilities")
    assert entry.is_external == overrides("build_from_file")
    assert (entry.platform == "web") == isinstance(backend, BrowserBackend)


def test_listing_the_backends_imports_none_of_them():
    script = "import sys; from palmtop.backends.registry import backend_names; backend_names(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in modules if name.startswith("palmtop.backends.")] == ["palmtop.backends.registry"]
