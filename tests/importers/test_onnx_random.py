"""Random graphs on random shapes agree with ONNX Runtime, and touch nothing outside their buffers."""

import numpy as np
import pytest
from guards import guarded_copy
from onnx_exports import run_onnxruntime
from random_models import RandomModel

import palmtop


@pytest.mark.slow
@pytest.mark.usefixtures("guards")
@pytest.mark.parametrize("seed", range(80))
def test_random_model(seed):
    source = RandomModel(seed)
    model, x = source.build(), source.inputs["x"]
    larger = [
        dim if isinstance(dim, int) else size + source.pick(1, 2, 7)
        for dim, size in zip(source.declared, x.shape, strict=True)
    ]
    with palmtop.compile(model, threads=1 + seed % 2) as compiled:
        for image in (x, source.floats(*larger)):
            outputs = compiled.run({"x": guarded_copy(image)})
            for name, expected in run_onnxruntime(model, {"x": image}).items():
                np.testing.assert_allclose(outputs[name], expected, 1e-4, 2e-5 * np.abs(expected).max(), strict=True)
