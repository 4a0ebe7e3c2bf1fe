"""A batch too large for one buffer runs in slices, but only if its rows are proved never to meet."""

from dataclasses import replace

import numpy as np
import pytest
from op_cases import BATCH, CASES, LENGTH, Case, assert_matches
from shader_checks import SMALL_BUFFER, assert_runs_in_slices, compiled, mixing_rows, wide_rows
from tiny_encoder import tiny_encoder

import palmtop
from palmtop.backends.shaders.batches import independent_batch, row_bytes
from palmtop.graph import FLOAT32, dims, interpret, ops
from palmtop.passes import optimize


def interleaved(x):
    """As torch's attention lays out its rows."""
    return ops.Reshape((LENGTH * BATCH, 6))(ops.Transpose((1, 0, 2))(x))


APART = {
    "rows flattened and restored": lambda case, x: ops.Reshape(x.shape)(ops.exp(ops.Reshape((BATCH * LENGTH, 6))(x))),
    "rows interleaved and restored": lambda case, x: ops.Transpose((1, 0, 2))(
        ops.Reshape((LENGTH, BATCH, 4))(case.linear(interleaved(x), 4))
    ),
    "a class token": lambda case, x: ops.Concat(1)(ops.Broadcast((BATCH, 1, 6))(case.weight(6)), x),
    "a shared input": lambda case, x: ops.matmul(x, case.input(6, 2)),
    "rows with themselves": lambda case, x: ops.matmul(x, ops.Transpose((0, 2, 1))(x)),
}
MEETING = {
    "a sum": lambda case, x: ops.sub(x, ops.Reduce(ops.add, (0,))(x)),
    "a running sum": lambda case, x: ops.CumSum(0)(x),
    "a softmax": lambda case, x: ops.Softmax(0)(x),
    "reversal": lambda case, x: ops.Slice(0, BATCH - 1, BATCH, -1)(x),
    "a lookup": lambda case, x: ops.Gather()(x, case.choice([0], BATCH, dtype="int64")),
    "the count": lambda case, x: ops.div(x, ops.Cast(FLOAT32)(ops.Size(BATCH)())),
    "each row's number": lambda case, x: ops.add(x, ops.Reshape((BATCH, 1, 1))(ops.Cast(FLOAT32)(ops.Iota(BATCH)()))),
    "a reshape for a transpose": lambda case, x: ops.Transpose((1, 0, 2))(ops.Reshape((LENGTH, BATCH, 6))(x)),
    "interleaved rows as an output": lambda case, x: interleaved(x),
    "two orders of rows": lambda case, x: ops.add(ops.Reshape((BATCH * LENGTH, 6))(x), interleaved(x)),
    "attention over the batch": lambda case, x: ops.Transpose((2, 1, 0, 3))(
        ops.Attention(1)(*[ops.Transpose((2, 1, 0, 3))(ops.Reshape((BATCH, LENGTH, 1, 6))(x))] * 3)
    ),
}


def graph_of(output):
    case = Case()
    return case, case.graph(lambda case: [output(case, case.input(BATCH, LENGTH, 6))])


def assert_rows_keep_apart(case, graph, batch):
    inputs = case.inputs((3, 3, 3))
    sliced = {x.op.name for x in graph.inputs if row_bytes(x, batch) != 0}
    with np.errstate(all="ignore"):
        whole = interpret(graph, inputs)
        last = interpret(graph, {name: x[2:] if name in sliced else x for name, x in inputs.items()})
    for name, node in graph.outputs.items():
        assert_matches(last[name], np.split(whole[name], 3)[2] if row_bytes(node, batch) != 0 else whole[name])


@pytest.mark.parametrize("name", APART)
def test_rows_that_keep_apart_are_found(name):
    case, graph = graph_of(APART[name])
    assert independent_batch(graph) == dims.as_symbol(BATCH)
    assert_rows_keep_apart(case, graph, independent_batch(graph))


@pytest.mark.parametrize("name", MEETING)
def test_rows_that_meet_are_never_sliced(name):
    assert independent_batch(graph_of(MEETING[name])[1]) is None


def test_whatever_is_proved_of_the_op_cases_is_true():
    proved = 0
    for build in CASES:
        case = Case()
        graph = case.graph(build)
        for name, node in graph.outputs.items():
            alone = replace(graph, outputs={name: node})
            if batch := independent_batch(alone):
                assert_rows_keep_apart(case, alone, batch)
                proved += row_bytes(node, batch) != 0
    assert proved > 50
    assert independent_batch(optimize(tiny_encoder())) == dims.as_symbol(BATCH)


@pytest.mark.slow
def test_a_batch_larger_than_a_buffer_runs_in_slices(backend):
    model = compiled(Case().graph(wide_rows), backend, largest_buffer=SMALL_BUFFER)
    assert_runs_in_slices(model)
    assert max(model._executable._capacity.values()) <= SMALL_BUFFER


@pytest.mark.slow
def test_a_batch_whose_rows_meet_is_refused(backend):
    model = compiled(Case().graph(mixing_rows), backend, largest_buffer=SMALL_BUFFER)
    with pytest.raises(palmtop.InputError, match="they need a buffer of"):
        model.run({"x0": np.zeros((SMALL_BUFFER, 1))})
