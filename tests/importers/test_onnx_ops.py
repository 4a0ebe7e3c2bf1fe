"""Each converter against the test cases that ONNX publishes, before and after the passes."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from palmtop.errors import UnsupportedError
from palmtop.graph import interpret
from palmtop.importers.onnx import load
from palmtop.importers.onnx.reading import OLDEST_OPSET
from palmtop.importers.onnx.registry import CONVERTERS
from palmtop.passes import optimize


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):  # the cases overflow and divide by zero on purpose
        return load_model_tests(kind="node")


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def with_fixed_shape_operands(case):
    """The case's model and inputs, with the operands that may decide a shape made constant."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for opset in model.opset_import:  # a case names the opset in which its op last changed
        opset.version = max(opset.version, OLDEST_OPSET)
    takes_data = model.graph.node[0].op_type not in ("Range", "ConstantOfShape")
    inputs = {}
    for place, (declared, value) in enumerate(zip(model.graph.input, case.data_sets[0][0], strict=True)):
        array = as_array(value)
        if (place or not takes_data) and (array.dtype == np.int64 or not array.ndim):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, declared.name))
        else:
            inputs[declared.name] = array
    return model, inputs


def passes(case):
    """True if the case gives its published answer and False if it is refused. Anything else fails the test."""
    model, inputs = with_fixed_shape_operands(case)
    try:
        graph, _ = load(model)
    except UnsupportedError:
        return False
    for version in (graph, optimize(graph)):
        for ours, theirs in zip(interpret(version, inputs).values(), case.data_sets[0][1], strict=True):
            margin = 2e-3 if ours.dtype == np.float16 else 1e-5
            np.testing.assert_allclose(ours, as_array(theirs), 1e-3, margin, err_msg=case.name, strict=True)
    return True


def takes_only_tensors(case):
    return all(declared.type.HasField("tensor_type") for declared in case.model.graph.input)


@pytest.mark.parametrize("op_type", sorted(CONVERTERS.keys() - {"If"}))  # ONNX's cases of If choose at run time
def test_single_op(cases, op_type):
    ours = [case for case in cases if [node.op_type for node in case.model.graph.node] == [op_type]]
    assert sum(passes(case) for case in ours if takes_only_tensors(case))


def test_functions_spelled_out(cases):
    spelled_out = [case for case in cases if len(case.model.graph.node) > 1 and takes_only_tensors(case)]
    assert sum(map(passes, spelled_out)) > 200
