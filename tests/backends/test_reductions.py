"""Reductions give ONNX Runtime's answers, and store nothing as large as their input."""

import re

import numpy as np
import pytest
from onnx_exports import parse_model, run_onnxruntime

import palmtop
from palmtop.graph import ops
from palmtop.importers.onnx import load
from palmtop.passes import optimize
from palmtop.passes.fuse import fuse

REDUCTIONS = {
    "ArgMax": "y = ArgMax<axis={axis}>(x)",
    "ArgMin": "y = ArgMin<axis={axis}, select_last_index=1>(x)",
    "Hardmax": "y = Hardmax<axis={axis}>(x)",
    "ReduceL1": "y = ReduceL1(x, axes)",
    "ReduceL2": "y = ReduceL2(x, axes)",
    "ReduceLogSumExp": "y = ReduceLogSumExp(x, axes)",
    "ReduceSumSquare": "y = ReduceSumSquare(x, axes)",
    "LogSoftmax": "y = LogSoftmax<axis={axis}>(x)",
    "count": "b = Less(x, zero)  i = Cast<to=7>(b)  y = ReduceSum(i, axes)",
    "any": "b = Less(x, zero)  y = ReduceMax(b, axes)",
    "variance": "m = ReduceMean(x, axes)  c = Sub(x, m)  s = Mul(c, c)  v = ReduceMean(s, axes)  y = Mul(c, v)",
}


def model_of(names, shape, axis):
    """Each reduction in `names` has a copy of the input to itself."""
    lines = [re.sub(r"\b([a-z])\b", rf"\1_{name}", REDUCTIONS[name]).format(axis=axis) for name in names]
    inputs = ", ".join(f"float{shape} x_{name}" for name in names)
    outputs = ", ".join(f"y_{name}" for name in names)
    return parse_model(inputs, " ".join(lines), outputs, opset=20, axes=[axis], zero=np.float32(0))


@pytest.mark.parametrize(("shape", "axis"), [("[n, 50, m]", 1), ("[n, m]", 1), ("[n]", 0)])
@pytest.mark.parametrize("name", [name for name in REDUCTIONS if name not in ("Hardmax", "LogSoftmax")])
def test_no_temporary_is_as_large_as_the_input(name, shape, axis):
    graph = fuse(optimize(load(model_of([name], shape, axis))[0]))
    stored = [
        x for x in graph.nodes if x not in (*graph.inputs, *graph.output_nodes) and not isinstance(x.op, ops.VIEWS)
    ]
    assert not [x for x in stored if x.size == graph.inputs[0].size]


@pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("vulkan", marks=pytest.mark.slow), pytest.param("wasm", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    ("declared", "shape", "axis"),
    [
        ("[n, 7, m]", (2, 7, 37), 1),
        pytest.param("[n, m]", (3, 150), 1, marks=pytest.mark.slow),
        pytest.param("[5000, 64]", (5000, 64), 0, marks=pytest.mark.slow),
        pytest.param("[300001]", (300_001,), 0, marks=pytest.mark.slow),
    ],
)
def test_answers(backend, declared, shape, axis):
    model, x = model_of(REDUCTIONS, declared, axis), np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)
    feed = {f"x_{name}": x for name in REDUCTIONS}
    with palmtop.compile(model, backend=backend) as compiled:
        outputs = compiled.run(feed)
    for name, expected in run_onnxruntime(model, feed).items():
        np.testing.assert_allclose(
            outputs[name], expected, rtol=3e-3 if x.size > 10**5 else 1e-5, atol=1e-5, err_msg=name, strict=True
        )
