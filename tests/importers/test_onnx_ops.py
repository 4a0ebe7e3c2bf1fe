"""The test cases that ONNX publishes: each gives its published answer, or is refused by name."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import palmtop
from palmtop.errors import UnsupportedError
from palmtop.graph import interpret
from palmtop.importers.onnx import load
from palmtop.importers.onnx.reading import OLDEST_OPSET
from palmtop.importers.onnx.registry import CONVERTERS

SHAPE_OPERANDS = {
    "axes", "axis", "delta", "depth", "ends", "limit", "pads", "repeats", "scales", "shape", "sizes", "split", "start",
    "starts", "steps", "training_mode",
}  # fmt: skip
SHARDS = 16
LEAST_PASSES = 1200


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):  # the cases overflow and divide by zero on purpose
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def deciding_shapes(model):
    """The names of the tensors whose values decide a shape."""
    names = set()
    for node in reversed(model.graph.node):
        if node.op_type == "ConstantOfShape" or (names & set(node.output) and node.op_type not in ("Shape", "Size")):
            names.update(node.input)
        elif not node.domain:
            formal = onnx.defs.get_schema(node.op_type).inputs
            names.update(name for name, role in zip(node.input, formal, strict=False) if role.name in SHAPE_OPERANDS)
    return names


def prepared(case):
    """The case's model and inputs, with the operands that decide a shape made constant."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for opset in model.opset_import:  # a case names the opset in which its op last changed
        opset.version = max(opset.version, OLDEST_OPSET)
    fixed, inputs = deciding_shapes(model), {}
    for declared, value in zip(model.graph.input, case.data_sets[0][0], strict=True):
        if declared.name in fixed:
            model.graph.initializer.append(onnx.numpy_helper.from_array(as_array(value), declared.name))
        elif declared.type.HasField("tensor_type"):
            inputs[declared.name] = as_array(value)
    return model, inputs


def passes(case, run):
    """True if the case gives its published answer and False if it is refused. Anything else fails the test."""
    model, inputs = prepared(case)
    try:
        outputs = run(model, inputs)
    except UnsupportedError as error:
        assert re.search(r"(\w at|^input) '", str(error)), f"{case.name} is not refused by name: {error}"
        return False
    for ours, theirs in zip(outputs.values(), case.data_sets[0][1], strict=True):
        margin = 2e-3 if ours.dtype == np.float16 else 1e-5
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, as_array(theirs), 1e-3, margin, err_msg=case.name, strict=True)
        else:
            np.testing.assert_array_equal(ours, as_array(theirs), err_msg=case.name, strict=True)
    return True


def interpreted(model, inputs):
    return interpret(load(model)[0], inputs)


def compiled(model, inputs):
    with palmtop.compile(model, threads=1) as runnable:
        return runnable.run(inputs)


@pytest.mark.parametrize("op_type", sorted(CONVERTERS.keys() - {"If"}))  # ONNX's cases of If choose at run time
def test_converter(cases, op_type):
    alone = [case for case in cases if [node.op_type for node in case.model.graph.node] == [op_type]]
    assert sum(passes(case, interpreted) for case in alone)


@pytest.mark.models
@pytest.mark.usefixtures("guards")
@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_case_compiled(cases, shard):
    assert sum(passes(case, compiled) for case in cases[shard::SHARDS]) >= LEAST_PASSES / SHARDS
