"""Symbolic sizes: shape arithmetic, slices at every size, and the facts learnt about the inputs."""

import functools
import itertools

import numpy as np
import onnx
import pytest
from onnx_exports import parse_model, run_onnxruntime

import palmtop
from palmtop.errors import InputError, ModelError, UnsupportedError
from palmtop.graph import dims, interpret, ops, symbol
from palmtop.importers.onnx import load
from palmtop.importers.onnx.registry import CONVERTERS
from palmtop.passes import optimize


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def check(model, *feeds):
    """Compare with ONNX Runtime, see that every slice stays inside its axis, and return the optimised graph."""
    graph, _ = load(model)
    optimized = optimize(graph)
    for inputs, version in itertools.product(feeds, (graph, optimized)):
        outputs = interpret(version, inputs)
        for name, expected in run_onnxruntime(model, inputs).items():
            np.testing.assert_allclose(outputs[name], expected, atol=1e-5, strict=True)
        given = [pair for x in graph.inputs for pair in zip(x.shape, inputs[x.op.name].shape, strict=True)]
        sizes = {str(dim): size for dim, size in given}
        for node in version.nodes:
            if isinstance(node.op, ops.Slice):
                extent = node.inputs[0].shape[node.op.axis]
                start, length, size = dims.concrete((node.op.start, node.op.length, extent), sizes)
                assert length >= 0
                assert all(0 <= start + node.op.step * place < size for place in range(length))
    return optimized


@pytest.mark.parametrize("step", [1, 2, -1, -3])
@pytest.mark.parametrize("axis", [0, 1])
def test_slices_hold_at_every_size(axis, step):
    bounds = [-(2**63), -4, -1, 0, 1, 3, 2**63 - 1]
    # ONNX Runtime reads the largest integer as "to the front" in a backward slice, where the standard clamps it.
    pairs = [(start, end) for start, end in itertools.product(bounds, bounds) if step > 0 or end != bounds[-1]]
    body = " ".join(f"y{n} = Slice(x, start{n}, end{n}, axis, step)" for n in range(len(pairs)))
    weights = {f"{side}{n}": [pair[k]] for n, pair in enumerate(pairs) for k, side in enumerate(("start", "end"))}
    outputs = ", ".join(f"y{n}" for n in range(len(pairs)))
    model = parse_model("float[n, m] x", body, outputs, axis=[axis], step=[step], **weights)
    check(model, *({"x": floats(size, size + 1)} for size in range(6)))


def test_shape_arithmetic_leaves_nothing_to_run():
    body = """
        s = Shape(x)  n = Gather(s, zero)  m = Gather(s, one)  size = ReduceProd(s)  width = Div(size, n)
        half = Div(width, two)  wanted = Concat<axis=0>(n, half, rest)  y = Reshape(x, wanted)
    """
    model = parse_model("float[n, m, 6] x", body, zero=[0], one=[1], two=[2], rest=[-1])
    graph = check(model, {"x": floats(2, 3, 6)})
    assert [node.op.kind for node in graph.nodes] == ["Input", "Reshape"]
    assert interpret(graph, {"x": floats(0, 3, 6)})["y"].shape == (0, 9, 2)


def test_sizes_serve_as_data():
    body = """
        s = Shape(x)  m = Gather(s, one)  down = Range(m, one, back)  f = Cast<to=1>(m)  y = Div(x, f)
        a, b = Split<axis=1, num_outputs=2>(x)  twice = Tile(x, s)
    """
    model = parse_model("float[n, m] x", body, "y, s, down, a, b, twice", one=1, back=-2)
    check(model, {"x": floats(2, 5)}, {"x": floats(1, 2)})


@pytest.mark.parametrize(
    ("inputs", "body", "shapes"),
    [
        ("float[?, ?] x, float[?, ?] z", "y = Add(x, z)", [(symbol("x_0", 0), symbol("x_1"))] * 2),
        ("float[a, b] x, float[b2, 3] z", "y = MatMul(x, z)", [(symbol("a", 0), symbol("b")), (symbol("b"), 3)]),
        ("float[a, b] x", "y = MatMul(x, table)", [(symbol("a", 0), 8)]),
        ("float[a, b, 2] x", "y = Reshape(x, rows_of_six)", [(symbol("a", 0), 3, 2)]),
        ("float[a, 4] x", "n = Shape<end=1>(x) p = Slice(table, zero, n) y = Add(x, p)", [(symbol("a", 0, 8), 4)]),
        (
            "float[a, 4] x, float[b] z",
            "n = Shape(z) end = Add(n, two) p = Slice(table, two, end) y = Add(x, p)",
            [(symbol("a", 0, 6), 4), (symbol("a", 0, 6),)],
        ),
        ("float[a] x", "first = Slice(x, zero, one) y = Sub(x, first)", [(symbol("a", 1),)]),
        ("float[a] x", "n = Shape(x) m = Sub(n, two) y = ConstantOfShape(m)", [(symbol("a", 2),)]),
    ],
)
def test_facts_are_learnt(inputs, body, shapes):
    model = parse_model(inputs, body, table=floats(8, 4), zero=[0], one=[1], two=[2], rows_of_six=[0, 6])
    sizes = {"a": 3, "b": 5, "x_0": 2, "x_1": 3}
    graph = check(
        model, {name: floats(*dims.concrete(shape, sizes)) for name, shape in zip("xz", shapes, strict=False)}
    )
    assert [node.shape for node in graph.inputs] == shapes


def test_a_fact_that_cannot_be_stated_is_not_guessed():
    with pytest.raises(UnsupportedError, match=r"Reshape at 'y'.*fixed sizes"):
        load(parse_model("float[a, b] x", "y = Reshape(x, six)", six=[6]))


@pytest.mark.parametrize(
    ("inputs", "body", "good", "bad", "message"),
    [
        ("float[a, b] x", "y = Reshape(x, pairs)", [(3, 4)], [(3, 5)], "b of 5.*a multiple of 2"),
        (
            "float[n, 1, h, w] x",
            "p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x) q = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(p)"
            "up = Resize(q, , four) y = Add(x, up)",
            [(1, 1, 8, 4)],
            [(1, 1, 8, 6)],
            "w of 6.*a multiple of 4",
        ),
        ("float[1, 1, n] x", "y = MaxPool<kernel_shape=[5], strides=[3]>(x)", [(1, 1, 5)], [(1, 1, 4)], "at least 5"),
        (
            "float[1, 1, n] x",
            "p = MaxPool<kernel_shape=[10], strides=[5]>(x) y = MaxPool<kernel_shape=[3], strides=[2]>(p)",
            [(1, 1, 20)],
            [(1, 1, 19)],
            "at least 20",
        ),
        ("float[n] x", "y = Pad(x, crop)", [(3,)], [(2,)], "at least 3"),
        (
            "float[1, past] x, float[1, new] z, float[1, total] mask",
            "both = Concat<axis=1>(x, z) y = Add(both, mask)",
            [(1, 0), (1, 3), (1, 3)],
            [(1, 2), (1, 3), (1, 4)],
            r"total of 4.*new \+ past, which is 5",
        ),
    ],
)
def test_sizes_that_do_not_fit_are_refused_before_a_run(tmp_path, inputs, body, good, bad, message):
    model = parse_model(inputs, body, pairs=[-1, 2], four=np.float32([1, 1, 4, 4]), crop=[-1, -2])
    onnx.save(model, tmp_path / "model.onnx")
    good, bad = (dict(zip(("x", "z", "mask"), (floats(*s) for s in shapes), strict=False)) for shapes in (good, bad))
    for from_cache in (False, True):
        compiled = palmtop.compile(tmp_path / "model.onnx")
        assert compiled.from_cache == from_cache
        np.testing.assert_allclose(compiled.run(good)["y"], run_onnxruntime(model, good)["y"], strict=True)
        with pytest.raises(InputError, match=message):
            compiled.run(bad)


def test_sizes_that_pass_through_floats():
    body = """
        n = Shape(x)  f = Cast<to=1>(n)  third = Div(f, three)  up = Ceil(third)  count = Cast<to=7>(up)
        y = ConstantOfShape(count)  last = Squeeze(f)  z = Range(half, last, three)
    """
    model = parse_model("float[n] x", body, "y, z", three=np.float32(3), half=np.float32(0.5))
    check(model, *({"x": floats(size)} for size in range(1, 8)))


def test_fixed_sizes_that_differ_are_an_invalid_model():
    with pytest.raises(ModelError, match=r"Add node 'y'.*3 and 4"):
        load(parse_model("float[3] x, float[4] z", "y = Add(x, z)"))


def test_a_default_needs_sizes_that_other_inputs_give():
    inputs = "int64[a, b] input_ids, int64[?, b] token_type_ids, int64[a, c] attention_mask"
    graph, _ = load(parse_model(inputs, "y = Identity(input_ids)"))
    assert [node.op.default for node in graph.inputs] == [None, 0, None]


@pytest.mark.parametrize(
    ("body", "inside", "outside"),
    [
        ("y = GatherND(x, i)", [[1, -1], [-3, 0]], [[0, 4], [0, 0]]),
        ("y = GatherElements<axis=1>(x, i)", [[3, -4], [-1, 0]], [[4, 0], [0, 0]]),
    ],
)
def test_each_coordinate_is_checked_against_its_own_axis(body, inside, outside):
    graph = check(parse_model("float[n, m] x, int64[2, 2] i", body), {"x": floats(3, 4), "i": np.array(inside)})
    with pytest.raises(InputError, match="index 4"):
        interpret(graph, {"x": floats(3, 4), "i": np.array(outside)})


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_changed_its_meaning(opset):
    model = parse_model("float[n, 3, 4] x", "y = Softmax<axis=1>(x) z = LogSoftmax(x)", "y, z", opset)
    check(model, {"x": floats(2, 3, 4)})


def test_axes_as_attributes():
    body = """
        a, b = Split<axis=-1, split=[1, 3]>(x)  c = Squeeze<axes=[2]>(a)  d = Unsqueeze<axes=[-1, 0]>(c)
        y = ReduceSum<axes=[2], keepdims=0>(d)
    """
    check(parse_model("float[n, m, 4] x", body, "y, b", opset=11), {"x": floats(2, 3, 4)})


def test_a_branch_is_chosen_by_shape():
    body = """
        last = Shape<start=-1>(x)  is_one = Equal(last, one)
        y = If(is_one) <then_branch = a () => (p) { p = Squeeze(x, one) },
                        else_branch = b () => (q) { q = Identity(x) }>
    """
    for width, shape in ((1, (3,)), (2, (3, 2))):
        graph, _ = load(parse_model(f"float[n, {width}] x", body, one=[1]))
        x = floats(3, width)
        np.testing.assert_array_equal(interpret(graph, {"x": x})["y"], x.reshape(shape), strict=True)


def test_local_functions_are_inlined():
    functions = """
        <domain: "local", opset_import: ["" : 18]>
        Leaky <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        Twice (a) => (b) { c = local.Leaky<slope=0.5>(a)  b = local.Leaky<slope=0.25>(c) }
    """
    check(parse_model("float[n] x", "y = local.Twice(x)", functions=functions), {"x": floats(9)})


def test_a_fact_in_every_layer_does_not_mean_a_new_start_for_each(monkeypatch):
    layers, converted = 40, []
    convolve = CONVERTERS["Conv"]

    @functools.wraps(convolve)
    def counted(*arguments, **attributes):
        converted.append(1)
        return convolve(*arguments, **attributes)

    monkeypatch.setitem(CONVERTERS, "Conv", counted)
    body = " ".join(
        f"s{n} = Shape(x{n})  c{n} = Conv(x{n}, w)  r{n} = Reshape(x{n}, s{n})  t{n} = Slice(r{n}, two, end, two)"
        f"  m{n} = Mul(t{n}, extra{n})  x{n + 1} = Add(c{n}, m{n})"
        for n in range(layers)
    )
    inputs = ", ".join(["float[n, 1, length] x0", *(f"float[n{n}, 1, 1] extra{n}" for n in range(layers))])
    model = parse_model(inputs, body, f"x{layers}", w=floats(1, 1, 3) / 9, two=[2], end=[2**63 - 1])
    graph = check(model, {"x0": floats(2, 1, 90), **{f"extra{n}": floats(2, 1, 1) / 3 for n in range(layers)}})
    assert dims.as_symbol(graph.inputs[0].shape[2]).min == 2 * layers + 1
    assert len({node.shape[0] for node in graph.inputs}) == 1
    assert len(converted) < 8 * layers
