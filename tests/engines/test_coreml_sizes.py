"""Arithmetic on sizes, and Resize, in Core ML's 32-bit integers."""

import numpy as np
import pytest
from mil_programs import Reloaded
from onnx_exports import parse_model
from op_cases import BATCH, LENGTH, Case
from size_models import check_sizes_on

from palmtop.backends.coreml.package import write_package
from palmtop.backends.settings import Settings
from palmtop.errors import UnsupportedError
from palmtop.graph import FLOAT32, INT64, interpret, ops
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


def reloaded(graph, folder):
    write_package(graph, Settings("coreml"), folder / "model.mlpackage")
    return Reloaded(folder / "model.mlpackage")


@pytest.mark.parametrize(
    ("op", "dtype", "fits", "overflows"),
    [
        (lambda x: ops.mul(x, x), INT64, [3, -30_000], [3, 70_000]),
        (ops.Reduce(ops.add, (0,)), INT64, [2**28, 2**28], [2**30] * 3),
        (ops.Cast(INT64), FLOAT32, [2.5, -1e9], [2.5, -3e9]),
    ],
)
def test_int64_is_exact_or_fails_the_run(op, dtype, fits, overflows, tmp_path):
    graph = Case().graph(lambda case: [op(case.input(LENGTH, dtype=dtype))])
    program, package_type = reloaded(graph, tmp_path), np.int32 if dtype == INT64 else FLOAT32
    expected = interpret(graph, {"x0": np.array(fits, dtype)})["y0"]
    assert program.predict({"x0": np.array(fits, package_type)})["y0"].tolist() == expected.tolist()
    with pytest.raises(IndexError, match="out of bounds"):
        program.predict({"x0": np.array(overflows, package_type)})


def test_a_size_that_would_overflow_is_refused(tmp_path):
    graph = Case().graph(lambda case: [case.input(2, LENGTH), ops.Size(LENGTH * LENGTH * LENGTH)()])
    with pytest.raises(UnsupportedError, match=r"At length=2048.*smaller ranges"):
        reloaded(graph, tmp_path)


def test_arithmetic_on_masks_positions_and_sizes_needs_no_check(tmp_path):
    def positions(case):
        mask = ops.Cast(INT64)(ops.less(1, case.input(BATCH, LENGTH, dtype=INT64)))
        return [ops.add(ops.mul(ops.CumSum(1)(mask), mask), 1), ops.sub(ops.Size(LENGTH)(), ops.Iota(LENGTH)())]

    assert not reloaded(Case().graph(positions), tmp_path).main.find_ops(op_type="gather")
