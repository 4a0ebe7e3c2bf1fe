"""Ways in which other engines have given wrong answers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from op_cases import BATCH, LENGTH, LOWEST, Case

import palmtop
from palmtop.backends.compilation import compile_graph
from palmtop.backends.cpu import machine
from palmtop.backends.cpu.lang import INT32, const, function
from palmtop.backends.settings import Settings
from palmtop.graph import FLOAT32, INT64, Graph, Input, constant, interpret, ops, symbol
from palmtop.profiling.agreement import measure_agreement

RNG = np.random.default_rng(0)


def encoder_layer(case):
    """Inputs: x0, the tokens, and x1, the additive mask."""
    x, mask = case.norm(case.input(BATCH, LENGTH, 128)), case.input(BATCH, 1, 1, LENGTH)
    heads = [ops.Transpose((0, 2, 1, 3))(ops.Reshape((BATCH, LENGTH, 4, 32))(case.linear(x, 128))) for _ in "qkv"]
    context = ops.Reshape(x.shape)(ops.Transpose((0, 2, 1, 3))(ops.Attention(32**-0.5)(*heads, mask)))
    x = case.norm(ops.add(case.linear(context, 128), x))
    return [ops.add(case.linear(ops.Gelu()(case.linear(x, 256)), 128), x)]


def compiled(build, precision="fp32", threads=1):
    graph = Case().graph(build)
    return graph, compile_graph(graph, Settings(precision=precision, threads=threads))


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


@pytest.mark.parametrize("precision", ["int8", "quantised"])
def test_integer_sums_never_saturate(isa, precision):
    """Each multiply-add against its scalar meaning, over 64 products of the most extreme values that it is given."""
    from llvmlite import ir

    dot = isa.dots[precision]
    extremes = ([0, 255], [-128, 127]) if precision == "quantised" else ([-127, 127], [-127, 127])

    def multiply(left, right, sums):
        total = const(0, INT32, isa.lanes)
        for _ in range(64 // dot.values_per_word):
            total = dot.emit(
                total,
                *(
                    x.cast(dtype).load(isa.lanes * dot.values_per_word)
                    for x, dtype in ((left, dot.left), (right, dot.right))
                ),
            )
        sums.cast(INT32).store(total)

    module = ir.Module()
    function(module, "multiply", multiply, pointers=3, exported=True)
    run = machine.LoadedCode(machine.emit_object(str(module), isa.features)).function("multiply", 3)
    for activation in extremes[0]:
        for weight in extremes[1]:
            stored = activation + dot.left_offset * (precision == "int8")
            left, right, sums = (
                np.full(64, stored, dot.left),
                np.full(64, weight, dot.right),
                np.zeros(isa.lanes, np.int32),
            )
            run(left.ctypes.data, right.ctypes.data, sums.ctypes.data)
            assert (sums == 64 * stored * weight).all()


def test_padding_and_neighbours_leave_an_int8_row_alone():
    _, model = compiled(encoder_layer, "int8", threads=2)
    sentence = floats(1, 9, 128)
    alone = model.run({"x0": sentence, "x1": np.zeros((1, 1, 1, 9))})["y0"][0]
    batch, mask = floats(2, 128, 128) * 1000, np.zeros((2, 1, 1, 128))
    batch[0, :9], mask[0, ..., 9:] = sentence, LOWEST
    np.testing.assert_allclose(model.run({"x0": batch, "x1": mask})["y0"][0, :9], alone, atol=1e-5)


def test_int8_passes_the_gate_with_two_huge_channels():
    graph, model = compiled(lambda case: [case.linear(case.input(LENGTH, 768), 256)], "int8")
    inputs = [
        {"x0": floats(8, 768) * np.where(np.isin(np.arange(768), (77, 588)), 100, 1).astype("f")} for _ in range(30)
    ]
    outputs, references = [model.run(x) for x in inputs], [interpret(graph, x) for x in inputs]
    assert measure_agreement(inputs, outputs, references, real=True).passes_gate


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_the_lowest_float_as_a_mask_gives_no_nan(precision):
    graph, model = compiled(encoder_layer, precision)
    inputs = {"x0": floats(2, 20, 128), "x1": np.full((2, 1, 1, 20), LOWEST)}
    inputs["x1"][0, ..., 15:] = 0  # padded on the left, beside a row that is all padding
    output = model.run(inputs)["y0"]
    assert np.isfinite(output).all()
    np.testing.assert_allclose(
        output, interpret(graph, inputs)["y0"], atol={"fp32": 1e-4, "fp16": 1e-2}.get(precision, 0.2)
    )


@pytest.mark.parametrize("spelled_out", [False, True])
def test_layer_norm_of_large_values_in_fp16(spelled_out):
    def build(case):
        norm = case.norm(case.input(LENGTH, 96))
        return [case.linear(norm.op.decompose(*norm.inputs) if spelled_out else norm, 32)]

    graph = Case().graph(build)
    model = compile_graph(graph, Settings(precision="fp16", no_optimize=True))
    inputs = {"x0": RNG.choice(np.float32([-800, 800]), (5, 96))}
    np.testing.assert_allclose(model.run(inputs)["y0"], interpret(graph, inputs)["y0"], atol=1e-2)


def test_any_strides_give_the_result_of_a_dense_copy():
    _, model = compiled(lambda case: [case.linear(case.input(LENGTH, 6), 4)])
    base, read_only = floats(6, 12), floats(6, 6)
    read_only.flags.writeable = False
    unaligned = np.frombuffer(b"." + floats(6, 6).tobytes(), np.float32, offset=1).reshape(6, 6)
    for array in (
        base[:, :6].T,
        base[::-1, ::2],
        np.broadcast_to(base[0, :6], (6, 6)),
        read_only,
        unaligned,
        read_only.astype(">f4"),
    ):
        np.testing.assert_array_equal(model.run({"x0": array})["y0"], model.run({"x0": array.tolist()})["y0"])


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_quantising_keeps_a_nan_and_a_row_of_zeros(isa, precision):
    graph, model = compiled(lambda case: [case.linear(case.input(LENGTH, 200), 50)], precision)
    x = floats(4, 200)
    clean = model.run({"x0": x})["y0"]
    x[1, 199], x[2] = np.nan, 0
    output = model.run({"x0": x})["y0"]
    assert np.isnan(output[1]).all()
    np.testing.assert_array_equal(output[2], graph.outputs["y0"].inputs[2].load())
    np.testing.assert_array_equal(output[[0, 3]], clean[[0, 3]])


@pytest.fixture(scope="module")
def lookup():
    ids = Input("ids", INT64, (BATCH, symbol("length", max=8)))()
    scale = Input("scale", FLOAT32, ids.shape, default=1)()
    rows = ops.Gather()(constant(np.arange(7) * 10, FLOAT32, name="words"), ids)
    return compile_graph(Graph((ids, scale), {"y": ops.mul(rows, scale)}), Settings(threads=2))


def test_other_types_are_converted_and_a_missing_input_gets_its_default(lookup):
    assert lookup.run({"ids": np.int32([[1, 6]]), "scale": np.float64([[0.5, 2]])})["y"].tolist() == [[5, 120]]
    assert lookup.run({"ids": [[1, 6]]})["y"].tolist() == [[10, 60]]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"ids": [[1, 7]]}, "ids holds 7, but the table words has rows 0 to 6"),
        ({"ids": [[-1]]}, "ids holds -1"),
        ({"ids": [[2**40]]}, f"ids holds {2**40}"),
        ({"ids": np.uint64([[2**63]])}, "does not fit the model's int64"),
        ({"ids": [[1.0]]}, "ids holds float64 values, but the model takes int64"),
        ({"ids": [["a"]]}, "ids holds <U1 values"),
        ({"ids": [[1], [1, 2]]}, "ids is not an array with rows of one length"),
        ({"ids": [1]}, r"ids has shape \[1\], but the model takes ids \(int64, \[batch, length\]\)"),
        ({"ids": [[1] * 9]}, "length of 9, but the model takes at most 8"),
        ({"ids": [[]]}, "length of 0, but the model takes at least 1"),
        ({"ids": [[1]], "scale": [[1, 2]]}, "scale has a length of 2, but it is already 1"),
        ({"scale": [[1]]}, "The input ids is missing"),
        ({"ids": [[1]], "mask": [[1]]}, "no input called 'mask'. The model takes: ids"),
        ([[1]], "Give the inputs as a dict"),
    ],
)
def test_a_wrong_input_is_named_and_the_model_still_runs(lookup, inputs, message):
    with pytest.raises(palmtop.InputError, match=message):
        lookup.run(inputs)
    assert lookup.run({"ids": [[3]]})["y"].tolist() == [[30]]


def test_a_call_that_resembles_the_last_is_checked_as_closely(lookup):
    ids = np.int64([[1, 2], [3, 4]])
    for same_shape in (ids, ids, ids.T, ids.astype(np.int32), ids.astype(">i8"), ids.tolist()):
        assert lookup.run({"ids": same_shape})["y"].tolist() == (10 * np.array(same_shape)).tolist()
    assert lookup.run({"ids": ids, "scale": np.full((2, 2), 2, np.float32)})["y"].tolist() == (20 * ids).tolist()
    with pytest.raises(palmtop.InputError, match="no input called 'mask'"):
        lookup.run({"ids": ids, "mask": np.ones((2, 2), np.float32)})


def test_an_id_too_large_for_int32_never_wraps():
    _, model = compiled(lambda case: [ops.neg(case.input(LENGTH, dtype=np.int32))])
    with pytest.raises(palmtop.InputError, match=f"x0 holds {2**40}"):
        model.run({"x0": [2**40]})


def test_results_stay_valid_and_threads_can_share_a_model():
    _, model = compiled(encoder_layer, threads=2)
    inputs = [{"x0": floats(1, length, 128), "x1": floats(1, 1, 1, length)} for length in RNG.integers(1, 120, 12)]
    expected = [model.run(x)["y0"].copy() for x in inputs]
    with ThreadPoolExecutor(4) as callers:
        outputs = list(callers.map(model.run, inputs * 20))
    for output, reference in zip(outputs, expected * 20, strict=True):
        np.testing.assert_array_equal(output["y0"], reference)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"backend": "tpu"}, palmtop.SettingsError, "no backend called 'tpu'"),
        ({"backend": "nnapi"}, palmtop.UnsupportedError, "NNAPI runs only on Android"),
        ({"precision": "int3"}, palmtop.SettingsError, "no precision called 'int3'"),
        ({"threads": 0}, palmtop.SettingsError, "threads must be a whole number"),
    ],
)
def test_impossible_settings_are_refused_before_the_model_is_read(options, error, message):
    with pytest.raises(error, match=message):
        palmtop.compile("no/such-model", **options)


def test_a_precision_that_cannot_run_is_an_error_not_a_fallback(isa):
    with pytest.raises(palmtop.UnsupportedError, match="int8 applies to linear and convolution layers"):
        compiled(lambda case: [ops.exp(case.input(LENGTH))], "int8")
    if "bf16" not in isa.dots:
        with pytest.raises(palmtop.UnsupportedError, match=f"cannot run bf16 with {isa.name} instructions"):
            compiled(encoder_layer, "bf16")


def test_every_unsupported_node_is_named_at_once():
    def build(case):
        wide, half = case.input(3, dtype=np.float64), case.input(3, dtype=np.float16)
        return [ops.exp(wide, name="first"), ops.add(half, half, name="second")]

    with pytest.raises(palmtop.UnsupportedError, match=r"(?s)exp at 'first': it takes float32.*add at 'second'"):
        compiled(build)
