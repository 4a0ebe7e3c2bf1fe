"""The test cases that ONNX publishes: each gives its published answer, or is refused by name."""

import re
import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import palmtop
from palmtop.backends.backend import find_backend
from palmtop.backends.compilation import compile_graph
from palmtop.backends.settings import Settings
from palmtop.errors import UnsupportedError
from palmtop.graph import Graph, interpret, substitute
from palmtop.importers.onnx import load
from palmtop.importers.onnx.reading import OLDEST_OPSET
from palmtop.importers.onnx.registry import CONVERTERS
from palmtop.passes import optimize

SHAPE_OPERANDS = {
    "axes", "axis", "delta", "depth", "ends", "limit", "pads", "repeats", "scales", "shape", "sizes", "split", "start",
    "starts", "steps", "training_mode",
}  # fmt: skip
SHARDS, TOGETHER = 2, 40
MIN_PASSES = 1200
CPU = find_backend("cpu")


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


def compiled_together(cases):
    """The outputs of those that have fixed shapes and are not refused, by case. Neighbours share most kernels."""
    inputs, feed, outputs, names = [], {}, {}, {}
    for case in cases:
        with suppress(UnsupportedError):
            model, given = prepared(case)
            graph = optimize(load(model)[0])
            if all(isinstance(x.size, int) for x in graph.inputs) and not CPU.unsupported_ops(graph, Settings()):
                own = {x: replace(x.op, name=f"{case.name}/{x.op.name}")() for x in graph.inputs}
                graph = substitute(graph, lambda old, new, own=own: own.get(old))
                inputs += own.values()
                feed |= {new.op.name: given[old.op.name] for old, new in own.items()}
                names[case.name] = [f"{case.name}/{name}" for name in graph.outputs]
                outputs |= zip(names[case.name], graph.outputs.values(), strict=True)
    if not outputs:
        return {}
    with compile_graph(Graph(tuple(inputs), outputs), Settings(no_optimize=True)) as runnable:
        results = runnable.run(feed)
    return {case: {name: results[name] for name in own} for case, own in names.items()}


@pytest.mark.parametrize("op_type", sorted(CONVERTERS.keys() - {"If"}))  # ONNX's cases of If choose at run time
def test_converter(cases, op_type):
    alone = [case for case in cases if [node.op_type for node in case.model.graph.node] == [op_type]]
    assert sum(passes(case, interpreted) for case in alone)


@pytest.mark.models
@pytest.mark.usefixtures("guards")
@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_case_compiled(cases, shard):
    passed = 0
    for start in range(shard * TOGETHER, len(cases), SHARDS * TOGETHER):
        results = compiled_together(cases[start + 1 : start + TOGETHER])  # The first goes alone, as a user's would.
        for case in cases[start : start + TOGETHER]:
            passed += passes(case, (lambda *_, x=results[case.name]: x) if case.name in results else compiled)
    assert passed >= MIN_PASSES / SHARDS
