"""The generated functions against float64, over their whole ranges."""

import numpy as np
import pytest
from op_cases import LENGTH, Case

from palmtop.backends.compilation import compile_graph
from palmtop.backends.settings import Settings
from palmtop.graph import ops

MAGNITUDES = np.geomspace(1e-30, 80, 20_000)
X = np.concatenate([MAGNITUDES, -MAGNITUDES, np.linspace(-8, 8, 20_001)]).astype(np.float32)


@pytest.mark.parametrize(
    ("op", "relative", "absolute"),
    [
        (ops.exp, 3e-7, 0),
        (ops.log, 4e-7, 0),
        (ops.tanh, 5e-7, 0),
        (ops.erf, 5e-7, 0),
        (ops.sin, 5e-7, 0),
        (ops.cos, 0, 3e-7),
    ]
    + [(ops.Gelu(approximate), 1e-6, 4e-6) for approximate in (False, True)],
    ids=str,
)
def test_errors_are_a_few_units_in_the_last_place(vector_width, op, relative, absolute):
    model = compile_graph(Case().graph(lambda case: [op(case.input(LENGTH))]), Settings())
    with np.errstate(all="ignore"):
        expected = op.evaluate({}, X.astype(np.float64))
    np.testing.assert_allclose(model.run({"x0": X})["y0"], expected, rtol=relative, atol=absolute)
