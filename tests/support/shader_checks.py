"""Runs graphs on a GPU backend, for any target, against the NumPy meaning."""

import numpy as np
import pytest
from op_cases import BATCH, LENGTH, SIZES, Case, assert_matches

from palmtop.backends import cache
from palmtop.backends.backend import find_backend
from palmtop.backends.model import Model
from palmtop.backends.settings import Settings
from palmtop.backends.shaders.compiler import compile_graph
from palmtop.backends.shaders.runtime import ShaderExecutable
from palmtop.backends.signature import Signature
from palmtop.errors import InputError
from palmtop.graph import interpret, ops

SMALL_BUFFER = 16 << 10


def compiled(graph, backend, precision="fp32", largest_buffer=None, **target):
    """As it is, without the passes. The last arguments override what the adapter has."""
    adapter, settings = find_backend(backend).adapters()[0], Settings(backend, precision)
    artifact = cache.store(None, compile_graph(graph, settings, adapter.target._replace(**target)), {})
    executable = ShaderExecutable(artifact, adapter._replace(largest_buffer=largest_buffer or adapter.largest_buffer))
    return Model(executable, artifact, Signature.of(graph), settings, from_cache=False)


def check(build, backend, precision="fp32", sizes=SIZES, **target):
    case = Case()
    graph = case.graph(build)
    with compiled(graph, backend, precision, **target) as model:
        for each in sizes:
            inputs = case.inputs(each)
            outputs = model.run(inputs)
            for name, expected in interpret(graph, inputs).items():
                assert_matches(outputs[name], expected, precision, f"{graph.outputs[name]} ({name}) at {each}")
        return model.details


def rotated_layers(case):
    """Wide enough for packed dot products: after a norm, and with rows quantised on their own."""
    return [case.linear(case.norm(case.input(BATCH, LENGTH, 384)), 50), case.linear(case.input(LENGTH, 1152), 920)]


def wide_rows(case):
    """A row takes 256 bytes a token. Of the inputs and the outputs, one is shared and one ends within a word."""
    ids, flags = case.choice(range(9), BATCH, LENGTH, dtype="int64"), case.choice([0, 1], BATCH, 3, dtype=bool)
    x = ops.add(ops.Gather()(case.weight(9, 64), ids), shared := case.input(64))
    return [case.linear(case.norm(x), 5), ops.bit_not(flags), ops.neg(shared)]


def mixing_rows(case):
    return [ops.CumSum(0)(case.input(BATCH, 1))]


def assert_runs_in_slices(model):
    """A model of `wide_rows`, whose buffers hold `SMALL_BUFFER`."""
    case = Case()
    graph = case.graph(wide_rows)
    with pytest.raises(InputError, match="one row of the batch"):
        model.run(case.inputs((3, 65, 1)))
    for sizes in (2, 9, 1), (37, 9, 1), (0, 9, 1), (5, 64, 1), (37, 9, 1):
        inputs = case.inputs(sizes)
        outputs = model.run(inputs)
        for name, expected in interpret(graph, inputs).items():
            assert_matches(outputs[name], expected, where=f"{name} at {sizes}")
    spans = model.trace(inputs)
    assert len(spans) == len(model.layer_table.steps) and np.all([span.seconds > 0 for span in spans])
    inputs["x0"][-1, -1] = 9
    with pytest.raises(InputError, match="x0 holds 9"):
        model.run(inputs)
