"""The path that a Mac takes, with the reloaded program standing in for Core ML."""

import platform
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from mil_programs import Reloaded, ct
from onnx_exports import parse_model
from op_cases import assert_matches
from tiny_encoder import tiny_encoder

import palmtop
from palmtop import PalmtopError
from palmtop.backends.compilation import compile_graph
from palmtop.backends.settings import Settings
from palmtop.graph import interpret

MODEL = parse_model("float[batch, 4] x", "y = MatMul(x, w)", w=np.eye(4, dtype=np.float32))


@pytest.fixture
def mac(monkeypatch):
    """It plans every op for its `device`, and notes the compute units that it was loaded with."""
    state = SimpleNamespace(device="MLCPUComputeDevice", units=None)

    def load(path, compute_units):
        state.units = compute_units
        return Reloaded(path)

    def plan(path, compute_units):
        usage = SimpleNamespace(preferred_compute_device=type(state.device, (), {})())
        main = SimpleNamespace(block=Reloaded(path).main)
        return SimpleNamespace(
            model_structure=SimpleNamespace(program=SimpleNamespace(functions={"main": main})),
            get_compute_device_usage_for_mlprogram_operation=lambda op: None if op.op_type == "const" else usage,
        )

    monkeypatch.setattr(platform, "mac_ver", lambda: ("15.1", ("", "", ""), "arm64"))
    monkeypatch.setattr(ct.utils, "compile_model", shutil.copytree)
    monkeypatch.setattr(ct.models, "CompiledMLModel", load)
    monkeypatch.setattr(ct.models.compute_plan.MLComputePlan, "load_from_path", plan)
    return state


def test_elsewhere_it_says_what_would_work(monkeypatch):
    monkeypatch.setattr(platform, "mac_ver", lambda: ("", ("", "", ""), ""))
    with pytest.raises(PalmtopError, match=r"only on a Mac.*--target coreml"):
        palmtop.compile("bert-base", backend="coreml")


def test_a_model_runs_with_the_checks_of_any_backend(mac):
    graph = tiny_encoder()
    with compile_graph(graph, Settings("coreml")) as model:
        for ids in np.array([[3, 1, 4]]), np.array([[1], [5]]):
            expected = interpret(graph, {"ids": ids, "mask": np.ones_like(ids)})["hidden"]
            assert_matches(model.run({"ids": ids})["hidden"], expected)
        with pytest.raises(PalmtopError, match="ids holds -1, but the table words has rows 0 to 49"):
            model.run({"ids": [[-1]]})
        with pytest.raises(PalmtopError, match="mask holds a value that does not fit"):
            model.run({"ids": [[1]], "mask": [[2**32]]})
        with pytest.raises(PalmtopError, match="batch of 65, but this Core ML model takes 1 to 64"):
            model.run({"ids": np.zeros((65, 1), int)})
    assert mac.units == ct.ComputeUnit.ALL


def test_an_accelerator_sets_the_compute_units_and_must_get_some_ops(mac):
    with pytest.raises(PalmtopError, match="none of this model on the npu"):
        palmtop.compile(MODEL, backend="coreml", accelerator="npu", precision="fp16")
    mac.device = "MLNeuralEngineComputeDevice"
    with palmtop.compile(MODEL, backend="coreml", accelerator="npu", precision="fp16") as model:
        assert model.run({"x": [[1, 2, 3, 4]]})["y"].tolist() == [[1, 2, 3, 4]]
        assert model.details["planned_ops"].endswith("on the npu")
    assert mac.units == ct.ComputeUnit.CPU_AND_NE


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"accelerator": "npu"}, "does not compute in fp32"),
        ({"accelerator": "dsp"}, "cpu, gpu, npu"),
        ({"precision": "bf16"}, "fp32, fp16, int8, int4"),
        ({"precision": "auto", "inputs": [{"x": np.full((1, 4), n, "f4")} for n in range(40)]}, "Name a --precision"),
    ],
)
def test_impossible_settings_are_refused(mac, settings, problem):
    with pytest.raises(PalmtopError, match=problem):
        palmtop.compile(MODEL, backend="coreml", **settings)
