import numpy as np
import pytest
from pass_checks import given, graph_of

from palmtop.graph import FLOAT32, constant, interpret, ops
from palmtop.passes import optimize


@pytest.mark.parametrize(("op", "number"), [(ops.mul, 1e30), (ops.div, 1e-30)])
def test_a_scale_that_would_overflow_the_weights_stays_outside(op, number):
    product = ops.matmul(given("x", 1, 2), constant([[1e10], [-1e10]], FLOAT32))
    result = interpret(optimize(graph_of(op(product, number))), {"x": np.float32([[3e-10, 1e-10]])})
    np.testing.assert_allclose(result["y0"], [[2e30]], rtol=1e-5)
