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
PLANS = ct.models.compute_plan
DEVICES = ct.models.compute_device
BEST_DEVICE = {
    ct.ComputeUnit.ALL: DEVICES.MLNeuralEngineComputeDevice,
    ct.ComputeUnit.CPU_AND_NE: DEVICES.MLNeuralEngineComputeDevice,
    ct.ComputeUnit.CPU_AND_GPU: DEVICES.MLGPUComputeDevice,
    ct.ComputeUnit.CPU_ONLY: DEVICES.MLCPUComputeDevice,
}


@pytest.fixture
def mac(monkeypatch):
    """Notes the compute units that a model is loaded with, and plans its ops with coremltools' own classes.

    Like Core ML, it plans no constant, and falls back to the CPU. Only `linear` can run elsewhere: on the Neural Engine
    if the compute units allow that, or else on the GPU if they allow that.
    """
    state = SimpleNamespace(units=None)

    def load(path, compute_units):
        state.units = compute_units
        return Reloaded(path)

    def plan(path, compute_units):
        def usage(op):
            if op.op_type == "const":
                return None
            kind = BEST_DEVICE[compute_units] if op.op_type == "linear" else DEVICES.MLCPUComputeDevice
            device = object.__new__(kind)  # Its constructor needs a Mac.
            return PLANS.MLComputePlanDeviceUsage(device, [device])

        block = PLANS.MLModelStructureProgramBlock([], list(Reloaded(path).main.operations), [])
        program = PLANS.MLModelStructureProgram({"main": PLANS.MLModelStructureProgramFunction([], block)})
        result = object.__new__(PLANS.MLComputePlan)
        result.__proxy__ = SimpleNamespace(
            model_structure=PLANS.MLModelStructure(neuralnetwork=None, program=program, pipeline=None),
            get_compute_device_usage_for_mlprogram_operation=usage,
        )
        return result

    monkeypatch.setattr(platform, "mac_ver", lambda: ("15.1", ("", "", ""), "arm64"))
    monkeypatch.setattr(ct.utils, "compile_model", shutil.copytree)
    monkeypatch.setattr(ct.models, "CompiledMLModel", load)
    monkeypatch.setattr(PLANS.MLComputePlan, "load_from_path", plan)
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


@pytest.mark.parametrize(
    ("accelerator", "units", "planned"),
    [
        (None, "ALL", "4 on the cpu, 2 on the npu"),
        ("npu", "CPU_AND_NE", "4 on the cpu, 2 on the npu"),
        ("gpu", "CPU_AND_GPU", "4 on the cpu, 2 on the gpu"),
        ("cpu", "CPU_ONLY", "6 on the cpu"),
    ],
)
def test_an_accelerator_sets_the_compute_units_and_the_ops_are_counted_by_device(mac, accelerator, units, planned):
    """The program has two `linear` ops, and four others: the tanh, two casts and an identity."""
    w = np.eye(4, dtype=np.float32)
    layers = parse_model("float[batch, 4] x", "a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w)", w=w)
    with palmtop.compile(layers, backend="coreml", accelerator=accelerator, precision="fp16") as model:
        np.testing.assert_allclose(model.run({"x": [[1, 2, 3, 4]]})["y"], np.tanh([[1, 2, 3, 4]]), atol=1e-3)
        assert model.details["planned_ops"] == planned
    assert mac.units == ct.ComputeUnit[units]


@pytest.mark.parametrize("accelerator", ["gpu", "npu"])
def test_an_accelerator_that_would_get_no_op_is_refused(mac, accelerator):
    only_for_the_cpu = parse_model("float[1, 4, 8, 8] x", "y = Conv(x, w)", w=np.ones((4, 4, 3, 3), np.float32))
    with pytest.raises(PalmtopError, match=f"none of this model on the {accelerator}"):
        palmtop.compile(only_for_the_cpu, backend="coreml", accelerator=accelerator, precision="fp16")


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
