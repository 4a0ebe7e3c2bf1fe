"""Resize against exact fractions, with fixed and dynamic axes."""

import math
from fractions import Fraction

import numpy as np
import pytest
from onnx_exports import parse_model, run_onnxruntime

import palmtop
from palmtop.graph import interpret
from palmtop.importers.onnx import load

HALF = Fraction(1, 2)
SOURCES = {
    "asymmetric": lambda i, scale, old, new: i / scale,
    "align_corners": lambda i, scale, old, new: Fraction(i * (old - 1), max(new - 1, 1)),
    "half_pixel": lambda i, scale, old, new: (i + HALF) / scale - HALF,
    "pytorch_half_pixel": lambda i, scale, old, new: (i + HALF) / scale - HALF if new > 1 else 0,
    "half_pixel_symmetric": lambda i, scale, old, new: (
        old * HALF * (1 - new / (scale * old)) + (i + HALF) / scale - HALF
    ),
    "tf_half_pixel_for_nn": lambda i, scale, old, new: (i + HALF) / scale if scale != 1 else i,
}
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
    "linear": float,  # of a ramp, whose values are their positions
}
LENGTHS = (3, 6, 20, 26, 49, 100)
TARGETS = (1, 6, 64, Fraction(1, 3), Fraction(3, 5), Fraction(7, 10), Fraction(53, 100), Fraction(7, 3), Fraction(3))
"""Sizes as integers, and scales as fractions."""


def resizing(length, target, transformation="half_pixel", rounding="floor"):
    mode = 'mode="linear"' if rounding == "linear" else f'nearest_mode="{rounding}"'
    operands, given = (", , , given", [target]) if isinstance(target, int) else (", , given", np.float32([target]))
    body = f'y = Resize<coordinate_transformation_mode="{transformation}", {mode}>(x{operands})'
    return parse_model(f"float[{length}] x", body, opset=19, given=given)


def ramp(length):
    return {"x": np.arange(length, dtype=np.float32)}


def check(result, old, target, transformation, rounding):
    new = target if isinstance(target, int) else int(np.float32(old) * np.float32(target))
    scale = Fraction(new, old) if isinstance(target, int) else target
    sources = [ROUNDINGS[rounding](SOURCES[transformation](i, scale, old, new)) for i in range(new)]
    expected = np.clip(sources, 0, old - 1).astype(np.float32)
    np.testing.assert_allclose(result, expected, 3e-7, 1e-6, err_msg=f"{old} to {target}", strict=True)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("transformation", SOURCES)
def test_sources_are_exact(transformation, rounding):
    for target in TARGETS:
        dynamic, _ = load(resizing("n", target, transformation, rounding))
        for length in LENGTHS:
            check(interpret(dynamic, ramp(length))["y"], length, target, transformation, rounding)
        fixed, _ = load(resizing(20, target, transformation, rounding))
        check(interpret(fixed, ramp(20))["y"], 20, target, transformation, rounding)


@pytest.mark.parametrize("scale", [0.33333, 0.66666, 1 / 3, 0.53, 0.7, 0.1, 1.1, 0.0013, 2.5, 1.2345])
def test_lengths_are_those_of_onnx_runtime(scale):
    dynamic = resizing("n", Fraction(scale))
    graph, _ = load(dynamic)
    for length in (1000, 1500, 3000, 10_000, 30_000, *([100, 200, 300] if scale > 0.01 else [])):
        expected = run_onnxruntime(dynamic, ramp(length))["y"].shape
        assert interpret(graph, ramp(length))["y"].shape == expected
        assert load(resizing(length, Fraction(scale)))[0].outputs["y"].shape == expected


@pytest.mark.parametrize(
    "backend", ["cpu", *(pytest.param(name, marks=pytest.mark.slow) for name in ("vulkan", "wasm"))]
)
@pytest.mark.parametrize(("target", "rounding"), [(6, "round_prefer_ceil"), (Fraction(53, 100), "linear")])
def test_backends_take_the_same_sources(backend, target, rounding):
    with palmtop.compile(resizing("n", target, rounding=rounding), backend=backend) as compiled:
        for length in LENGTHS:
            check(compiled.run(ramp(length))["y"], length, target, "half_pixel", rounding)
