"""A GPU may assume that no float is infinite or NaN, reorder arithmetic, and divide only roughly."""

import itertools
from dataclasses import replace

import numpy as np
import onnx.parser
import onnxruntime
import op_cases
import pytest
from op_cases import CASES, LENGTH, LOWEST, SIZES, Case, assert_matches
from shader_checks import check, compiled

import palmtop
from palmtop.backends.shaders import emit
from palmtop.backends.shaders.lang import U32, Value, call
from palmtop.graph import FLOAT32, interpret, ops
from palmtop.importers.onnx.converters.pointwise import UNARY

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

SIZES_OF_EXTREMES = [0, 1e-30, 1e-6, 0.5, 1, 3, 20, 87, 88.5, 89, 105, 200, 1e4, 1e19, 1e30, 3.4e38]
EXTREMES = np.float32([sign * size for size in SIZES_OF_EXTREMES for sign in (1, -1)])
SMALLEST_NORMAL = np.finfo(np.float32).tiny


@pytest.fixture
def fast_math(opencl, monkeypatch):
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-cl-fast-relaxed-math")
    return opencl


@pytest.fixture(params=["vulkan", "opencl", "fast_math", "rough_division"])
def driver(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def rough_division(vulkan, monkeypatch):
    """Quotients and roots come out a few places too low, as WGSL allows."""

    def divide(x, y):
        return call("/", x, y) * (1 - 2**-22)

    monkeypatch.setattr(Value, "__truediv__", divide)
    monkeypatch.setattr(Value, "__rtruediv__", lambda y, x: divide(x, y))
    language = emit.LANGUAGES["wgsl"]
    templates = {**language.templates, "sqrt": "sqrt({0}) * 0.9999998f"}
    monkeypatch.setitem(emit.LANGUAGES, "wgsl", replace(language, templates=templates))
    return vulkan


def apply(function, backend, *arrays):
    graph = Case().graph(lambda case: [function(*(case.input(LENGTH, 4) for _ in arrays))])
    count = len(arrays[0])
    feed = {f"x{i}": np.resize(np.float32(array), (count // 4 + 1, 4)) for i, array in enumerate(arrays)}
    return compiled(graph, backend).run(feed)["y0"].ravel()[:count]


def any_floats(seed, count=100_000):
    """Positive and normal, of every size."""
    return np.random.default_rng(seed).integers(0x00800000, 0x7F800000, count, dtype=U32).view(FLOAT32)


def assert_rounded(output, exact, ulps):
    """Where the result is a normal number."""
    rounded = exact.astype(FLOAT32)
    normal = np.isfinite(rounded) & (abs(rounded) > SMALLEST_NORMAL)
    assert (abs(output - exact)[normal] / abs(np.spacing(rounded[normal]))).max() <= ulps


@pytest.mark.parametrize("build", [build for build in CASES if build is not op_cases.float_functions_of_special_values])
def test_the_op_cases_under_fast_math(fast_math, build):
    check(build, fast_math, sizes=SIZES[1:2])


def test_every_op_on_extreme_finite_numbers(driver):
    def build(case):
        x, y = case.input(LENGTH, 4), case.input(LENGTH, 4)
        masked = ops.where(ops.less(y, 0), op_cases.constant(LOWEST), x)
        image = ops.Reshape((1, LENGTH, 1, 4))(x)
        return [
            *(op(*(x, y)[: op.arity]) for op in op_cases.elementwise("f")),
            *(ops.Gelu(approximate)(x) for approximate in (False, True)),
            *(function(x) for function in (ops.sigmoid, ops.silu, ops.hard_swish)),
            *(ops.Reduce(combine, (1,))(x) for combine in (ops.maximum, ops.minimum)),
            *(ops.Softmax(1)(scores) for scores in (x, masked)),
            ops.LogSoftmax(1)(y),
            ops.Pool(ops.maximum, op_cases.window(image, op_cases.SAME_3))(image),
        ]

    graph = Case().graph(build)
    x, y = np.float32(list(itertools.product(EXTREMES, repeat=2))).T.reshape(2, -1, 4)
    outputs = compiled(graph, driver).run({"x0": x, "x1": y})
    for name, expected in interpret(graph, {"x0": x, "x1": y}).items():
        finite = np.isfinite(expected)
        assert_matches(outputs[name][finite], expected[finite], where=f"{graph.outputs[name]} ({name})")


def test_onnx_activations_on_extreme_finite_numbers(fast_math):
    names = sorted({*UNARY} - {"BitwiseNot", "Not", "IsNaN", "Expm1", "Log1p"})
    names += ["Elu", "Selu", "Celu", "LeakyRelu", "HardSigmoid", "Gelu"]
    outputs = ", ".join(f"float[n, 4] y{name}" for name in names)
    nodes = "\n".join(f"y{name} = {name}(x)" for name in names)
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 20]> g (float[n, 4] x) => ({outputs}) {{ {nodes} }}'
    )
    feed = {"x": EXTREMES.reshape(-1, 4)}
    reference = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    with palmtop.compile(model, backend=fast_math) as on_gpu:
        found = on_gpu.run(feed)
    for name, expected in zip(names, reference, strict=True):
        finite = np.isfinite(expected)
        assert_matches(found[f"y{name}"][finite], expected[finite], where=name)


def test_a_max_pool_keeps_infinities_and_nans_of_either_sign(driver):
    def build(case):
        x = case.choice([-np.inf, -np.inf, np.inf, np.nan, -np.nan, LOWEST, -1, 0, 2], 1, LENGTH, 1, 5)
        return [ops.Pool(ops.maximum, op_cases.window(x, op_cases.SAME_3))(x)]

    check(build, driver, sizes=SIZES[-1:])


def test_division_is_exact_where_it_can_be(driver):
    quotients, divisors = np.float32(list(itertools.product(range(-300, 300), range(1, 300)))).T
    x, y = np.concatenate([quotients * divisors, any_floats(0)]), np.concatenate([divisors, any_floats(1)])
    output = apply(ops.div, driver, x, y)
    np.testing.assert_array_equal(output[: len(quotients)], quotients)
    assert_rounded(output, x.astype(float) / y, 0.501)


def test_square_roots_are_exact_where_they_can_be(driver):
    roots = np.arange(4097, dtype=FLOAT32)
    x = np.concatenate([roots * roots, any_floats(2)])
    output = apply(ops.sqrt, driver, x)
    np.testing.assert_array_equal(output[: len(roots)], roots)
    assert_rounded(output, np.sqrt(x.astype(float)), 0.501)


def test_the_mean_of_equal_numbers_is_that_number(driver):
    def build(case):
        x = case.input(LENGTH, 21)
        return [ops.mean(x, (1,)), case.norm(x)]

    graph, rows = Case().graph(build), np.arange(1000, dtype=FLOAT32)[:, None]
    mean, normal = compiled(graph, driver).run({"x0": rows.repeat(21, 1)}).values()
    np.testing.assert_array_equal(mean, rows)
    assert (normal == graph.outputs["y1"].inputs[2].load()).all()


def test_powers_are_exact_for_whole_numbers_and_rounded_elsewhere(driver):
    whole = [(x, y, x**y) for x in range(-4096, 4097) for y in range(25) if abs(x**y) <= 2**24]
    whole += [(x**k, 1 / k, x) for k in (2, 4, 8) for x in range(4097) if x**k <= 2**24]
    whole += [(x * x, 1.5, x**3) for x in range(257)] + [(0.5, -y, 2**y) for y in range(128)]
    bases, exponents, results = np.array(whole, float).T
    rng = np.random.default_rng(3)
    others = np.float32([*any_floats(4), *rng.uniform(0.5, 2, 50_000), *(1 + rng.normal(0, 1e-5, 50_000))])
    x = np.float32([*bases, *others])
    y = np.float32([*exponents, *(rng.uniform(-126, 127, len(others)) / np.log2(others))])
    output = apply(ops.power, driver, x, y)
    np.testing.assert_array_equal(output[: len(results)], results)
    assert_rounded(output, x.astype(float) ** y, 2)


@pytest.mark.parametrize(
    "op", [ops.power, ops.div, ops.maximum, ops.minimum, ops.equal, ops.less], ids=lambda op: op.name
)
def test_every_pair_of_special_values(backend, op):
    values = [*op_cases.SPECIAL, 2, -3, 2**23 + 1, 2**24 - 1, 2**24, 2**22 + 0.5]
    x, y = np.float32(list(itertools.product(values, repeat=2))).T
    np.testing.assert_allclose(apply(op, backend, x, y), op.function(x, y), rtol=3e-7, atol=SMALLEST_NORMAL)
