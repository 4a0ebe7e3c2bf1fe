"""A result that is a whole number comes out as one, so that a cast or a floor after it loses nothing."""

import numpy as np
import pytest
from onnx_exports import parse_model, run_onnxruntime

import palmtop


def run(model, backend="cpu", **feed):
    with palmtop.compile(model, backend=backend) as compiled:
        return compiled.run(feed)


def in_float64(function, *operands):
    with np.errstate(all="ignore"):
        return function(*(np.float64(x) for x in operands)).astype(np.float32)


def check_powers(backend):
    whole = [(x, y) for x in range(-70, 300) for y in range(25) if abs(x) ** y <= 2**24]
    roots = [(x**n, y / n) for n in (2, 4) for x in range(1, 64) for y in (1, 3)]
    twos = [(x, y) for x in (2, 0.5) for y in range(-125, 126)]
    special = [0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 1e-30, 1e30, np.inf, -np.inf, np.nan]
    exact = np.float32([*whole, *roots, *twos])
    rng = np.random.default_rng(0)
    anywhere = np.float32([np.exp(rng.uniform(-80, 80, 5000)), rng.uniform(-1, 1, 5000)]).T
    near_one = np.float32([rng.uniform(0.6, 1.5, 5000), rng.uniform(-150, 150, 5000)]).T
    x, e = np.concatenate([exact, np.float32([(x, y) for x in special for y in special]), anywhere, near_one]).T.copy()
    powers = run(parse_model("float[n] x, float[n] e", "y = Pow(x, e)"), backend, x=x, e=e)["y"]
    expected = in_float64(np.power, x, e)
    np.testing.assert_array_equal(powers[: len(exact)], expected[: len(exact)])
    np.testing.assert_allclose(powers, expected, rtol=1.3e-7)


def test_powers(vector_width):
    check_powers("cpu")


@pytest.mark.slow
def test_powers_in_webassembly():
    check_powers("wasm")


def test_constant_exponents():
    exponents = {f"e{i}": np.float32(e) for i, e in enumerate([-2, -1, -0.75, -0.5, 0.25, 0.5, 1.5, 2, 3, 4, 5, 7])}
    body = " ".join(f"y{name} = Pow(x, {name})" for name in exponents)
    x = np.float32([*np.arange(-20, 1000), 1024, 4096, -0.0, np.inf, -np.inf, np.nan])
    outputs = run(parse_model("float[n] x", body, ", ".join(f"y{name}" for name in exponents), **exponents), x=x)
    for name, exponent in exponents.items():
        expected = in_float64(np.power, x, np.full_like(x, exponent))
        is_whole = (expected == np.floor(expected)) & (abs(expected) <= 2**24)
        np.testing.assert_array_equal(outputs[f"y{name}"][is_whole], expected[is_whole], err_msg=str(exponent))
        np.testing.assert_allclose(outputs[f"y{name}"], expected, rtol=3e-7)


def test_functions_at_their_whole_values(vector_width):
    names = ("Exp", "Cos", "Sin", "Tanh", "Erf", "Sigmoid", "Cosh")
    model = parse_model(
        "float[n] x", " ".join(f"y{name} = {name}(x)" for name in names), ", ".join(f"y{n}" for n in names)
    )
    outputs = run(model, x=np.float32([0, 30, -30]))
    assert [outputs[f"y{name}"][0] for name in names] == [1, 1, 0, 0, 0, 0.5, 1]
    assert [outputs[f"y{name}"][1] for name in ("Tanh", "Erf", "Sigmoid")] == [1, 1, 1]


def test_logarithms_of_powers_are_correctly_rounded(vector_width):
    """`log(x) / log(2)` and `log(x) / log(10)` are then as whole as float32 lets them be."""
    x = np.float32([*2.0 ** np.arange(-100, 101), *10.0 ** np.arange(11), *3.0 ** np.arange(15), *5.0 ** np.arange(10)])
    np.testing.assert_array_equal(run(parse_model("float[n] x", "y = Log(x)"), x=x)["y"], in_float64(np.log, x))


@pytest.mark.parametrize("body", ["s = MatMul(x, ones)  q = Div(s, count)", "q = ReduceMean(x, last)"])
def test_a_mean_that_is_floored(body):
    weights = {"ones": np.ones((41, 8), np.float32), "count": np.float32(41), "last": [1]}
    model = parse_model("float[n, 41] x", f"{body}  y = Floor(q)", **weights)
    x = np.repeat(np.arange(200, dtype=np.float32)[:, None], 41, axis=1)
    np.testing.assert_array_equal(run(model, x=x)["y"], run_onnxruntime(model, {"x": x})["y"])


def test_an_average_pool_of_equal_numbers():
    model = parse_model("float[1, c, 7, 9] x", "y = AveragePool<kernel_shape=[7, 7], pads=[1, 1, 1, 1]>(x)")
    levels = np.arange(200, dtype=np.float32).reshape(1, -1, 1, 1)
    assert (run(model, x=np.tile(levels, (7, 9)))["y"] == levels).all()


@pytest.mark.parametrize("divisor", [None, 0.1, 2])
@pytest.mark.parametrize("name", ["float", pytest.param("double", marks=pytest.mark.slow)])
def test_remainders_of_floats(name, divisor):
    dtype, rng = {"float": np.float32, "double": np.float64}[name], np.random.default_rng(0)
    limits = np.finfo(dtype)
    x, d = (
        rng.uniform(1, 2, (2, 3000)) * 2.0 ** rng.integers(limits.minexp + 60, limits.maxexp - 1, (2, 3000))
    ).astype(dtype)
    x[:7], d[:7] = [1, -7.5, np.inf, 3, 3, limits.max, limits.max], [0.1, 2, 3, 0, np.inf, 3, 0.6 * limits.max]
    if divisor is None:
        result = run(parse_model(f"{name}[n] x, {name}[n] d", "y = Mod<fmod=1>(x, d)"), x=x, d=d)
    else:
        d = dtype(divisor)
        result = run(parse_model(f"{name}[n] x", "y = Mod<fmod=1>(x, d)", d=d), x=x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(result["y"], np.fmod(x, d), strict=True)
