"""Devices, options, bad input and memory, in a real browser. Replacing parts of its API makes it another."""

from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from op_cases import BATCH, LENGTH, LOWEST, Case, assert_matches
from tiny_encoder import ROWS, tiny_encoder

from palmtop.backends.compilation import compile_graph
from palmtop.backends.settings import Settings
from palmtop.backends.web.browser.backend import find_browser_backend
from palmtop.backends.web.browser.executable import query_runtime
from palmtop.backends.web.webnn.plan import make_plan
from palmtop.errors import DeviceError, InputError, SettingsError, UnsupportedError
from palmtop.graph import FLOAT32, INT64, Graph, constant, interpret, ops

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("page")]
WEBNN = find_browser_backend("webnn")


def compiled(build, precision="fp32", **settings):
    graph = build if isinstance(build, Graph) else Case().graph(build)
    return compile_graph(graph, Settings("webnn", precision, **settings))


def negate(case):
    return [ops.neg(case.input(LENGTH))]


@contextmanager
def replaced(page, owner, name, descriptor):
    """`descriptor` is a property's, and `real` in it is the one that it replaces."""
    page.evaluate(f"""() => {{
        const real = Object.getOwnPropertyDescriptor({owner}.prototype, "{name}");
        (globalThis.undo ??= []).push(() => Object.defineProperty({owner}.prototype, "{name}", real));
        Object.defineProperty({owner}.prototype, "{name}", {descriptor});
    }}""")
    try:
        yield
    finally:
        page.evaluate("() => void undo.pop()()")


@contextmanager
def with_devices(page, *present):
    """As Chromium does, it gives the CPU for a device that is not there."""
    create = "{value(options) { globalThis.asked = options; return real.value.call(this, options); }}"
    told = f"{{get: () => [{list(present)}.includes(asked.deviceType) ? asked.deviceType : 'cpu']}}"
    with replaced(page, "ML", "createContext", create), replaced(page, "MLGraph", "devices", told):
        yield


def test_reports_the_device_that_ran_and_refuses_one_that_is_not_there():
    with compiled(negate, preset="performance") as model:
        assert model.run({"x0": [1, -2]})["y0"].tolist() == [-1, 2]
        assert model.details["device"] == "cpu"
    assert WEBNN.capabilities().devices == ("cpu",)
    for accelerator in "gpu", "npu":
        with pytest.raises(UnsupportedError, match=f"no {accelerator.upper()} .* Use --accelerator cpu"):
            compiled(negate, accelerator=accelerator)


@pytest.mark.parametrize(
    ("settings", "on_phone", "expected"),
    [
        ({}, False, ("gpu", "default", 4)),
        ({}, True, ("npu", "low-power", 2)),
        ({"preset": "performance"}, True, ("gpu", "high-performance", 2)),
        ({"preset": "balanced"}, False, (None, "default", 4)),
        ({"preset": "low-power"}, False, ("npu", "low-power", 4)),
        (
            {"preset": "low-memory", "accelerator": "gpu", "options": (("power", "default"),)},
            False,
            ("gpu", "default", 1),
        ),
    ],
)
def test_presets_and_the_kind_of_device_choose_the_context(page, settings, on_phone, expected):
    agent = f"{{get: () => '{'Android' if on_phone else 'Linux'}'}}"
    with (
        with_devices(page, "gpu", "npu"),
        replaced(page, "Navigator", "userAgent", agent),
        compiled(negate, **settings) as model,
    ):
        asked = page.evaluate("() => asked")
        assert (asked.get("deviceType"), asked["powerPreference"]) == expected[:2]
        assert model.details["device"] == (expected[0] or "cpu")
        assert model.details["graphs"].startswith(f"0 of {expected[2]} ")


def test_a_model_that_leaves_the_asked_device_is_an_error(page):
    with with_devices(page, "npu"):
        model = compiled(negate, accelerator="npu")
    with model, pytest.raises(UnsupportedError, match="no NPU for this model"):
        model.run({"x0": [1]})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"accelerator": "tpu"}, "cpu, gpu or npu, not 'tpu'"),
        ({"options": (("power", "max"),)}, "one of default, high-performance, low-power"),
        ({"options": (("graphs", "0"),)}, "from 1 to 16"),
        ({"options": (("speed", "1"),)}, "no option called 'speed'"),
        ({"precision": "int4"}, "cannot run int4"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises((SettingsError, UnsupportedError), match=message):
        compiled(negate, **settings)


def test_a_browser_whose_webnn_does_not_start_says_so(page):
    refuse = "{value: () => Promise.reject(new Error('not built'))}"
    with replaced(page, "ML", "createContext", refuse), pytest.raises(UnsupportedError, match=r"not built.*wasm"):
        compiled(negate)


def test_a_lost_device_is_an_error(page):
    keep = "{async value(options) { return (globalThis.context = await real.value.call(this, options)); }}"
    with replaced(page, "ML", "createContext", keep), compiled(negate) as model:
        page.evaluate("async () => { context.destroy(); await context.lost; }")
        with pytest.raises(DeviceError, match="lost its device"):
            model.run({"x0": [1]})


@pytest.mark.parametrize("value", [ROWS, -1, 2**40 + 1])
def test_an_index_outside_its_table_is_named(value):
    def computed(case):
        return [ops.Gather()(case.weight(ROWS, 2), ops.add(case.input(LENGTH, dtype=INT64), 1))]

    with compiled(tiny_encoder()) as model, pytest.raises(InputError, match=f"ids holds {value}, but the table words"):
        model.run({"ids": [[1, value]]})
    with compiled(computed) as model:
        with pytest.raises(InputError, match=f"the index {value}, but the table has rows 0 to {ROWS - 1}"):
            model.run({"x0": [0, value - 1]})
        assert model.run({"x0": [-1, ROWS - 2]})["y0"].shape == (2, 2)


def test_int64_is_divided_only_where_int32_holds_it():
    with compiled(lambda case: [ops.div(*(case.input(LENGTH, dtype=INT64) for _ in "xy"))]) as model:
        assert model.run({"x0": [-7, 7, 2**31 - 1], "x1": [2, 0, 3]})["y0"].tolist() == [-3, 0, 715827882]
        with pytest.raises(InputError, match="divides only int32"):
            model.run({"x0": [2**31], "x1": [2]})


def test_int32_stands_in_where_the_browser_lacks_int64(page):
    def positions(case):
        ids = case.input(LENGTH, dtype=INT64)
        return [ops.add(ops.CumSum(0)(ops.Cast(INT64)(ops.less(1, ids))), ops.Iota(LENGTH)())]

    limits = "{value() { const limits = real.value.call(this); limits.add.a.dataTypes = ['int32']; return limits; }}"
    with replaced(page, "MLContext", "opSupportLimits", limits), compiled(positions) as model:
        assert not WEBNN.unsupported_ops_in(Case().graph(positions), Settings("webnn"), query_runtime(page, "webnn"))
        assert_matches(model.run({"x0": [0, 5, 7]})["y0"], np.array([0, 2, 4]))
        assert "int32" in model.details["integers"]
        with pytest.raises(InputError, match=f"holds {2**32}"):
            model.run({"x0": [2**32]})


@pytest.mark.parametrize(
    ("op", "dtype", "fits", "overflows"),
    [
        (lambda x: ops.mul(x, x), INT64, [3, -30_000], [3, 70_000]),
        (ops.CumSum(0), INT64, [2**28, 2**28], [2**30] * 3),
        (ops.Cast(INT64), FLOAT32, [2.5, -1e9], [2.5, -3e9]),
    ],
)
def test_int64_is_exact_or_an_error_where_int32_stands_in(page, op, dtype, fits, overflows):
    graph = Case().graph(lambda case: [ops.add(op(case.input(LENGTH, dtype=dtype)), 1)])

    def check(model, values):
        inputs = {"x0": np.array(values, dtype)}
        assert_matches(model.run(inputs)["y0"], interpret(graph, inputs)["y0"])

    with compiled(graph) as model:
        check(model, overflows)
    limits = "{value() { const limits = real.value.call(this); limits.add.a.dataTypes = ['int32']; return limits; }}"
    with replaced(page, "MLContext", "opSupportLimits", limits), compiled(graph) as model:
        check(model, fits)
        with pytest.raises(InputError, match="too large for this browser's WebNN"):
            check(model, overflows)


@pytest.mark.parametrize(
    ("depth", "weights", "products"),
    [(3000, [-3, 5], 1), (3001, [-128, 101, 127], 2), (9001, [125, 127], 3), (70_001, [1], 0)],
)
def test_a_quantised_layer_is_exact_however_deep(depth, weights, products):
    def layer(case):
        weight = constant(case.rng.choice(weights, (3, depth)), np.int8)
        x = case.choice([253, 255], 2, depth, dtype=np.uint8)
        return [ops.Linear()(x, weight, constant([1, 2, 3], np.int32))]

    case = Case()
    graph, inputs = case.graph(layer), case.inputs((1, 1, 1))
    with compiled(graph) as model:
        assert_matches(model.run(inputs)["y0"], interpret(graph, inputs)["y0"])
    plan, _ = make_plan(graph, "fp32")
    assert sum(plan["templates"][operand[0]].get("method") == "gemm" for operand in plan["operands"]) == products


def test_says_what_this_browser_takes_of_a_model(page):
    capabilities, settings = query_runtime(page, "webnn"), Settings("webnn")
    facts = WEBNN.describe_support(capabilities)
    assert "matmul" in facts["ops"] and "float16" in facts["types"]
    assert not WEBNN.unsupported_ops_in(tiny_encoder(), settings, capabilities)

    graph = Case().graph(lambda case: [ops.Transpose((1, 0))(case.input(2, 3, dtype=np.uint32), name="turn")])
    refused = WEBNN.unsupported_ops_in(graph, settings, capabilities)
    assert [(node.name, reason) for node, reason in refused.items()] == [
        ("turn", "this browser's transpose takes no uint32")
    ]
    with compiled(graph) as model, pytest.raises(UnsupportedError, match="refuses transpose at turn"):
        model.run({"x0": np.ones((2, 3), int)})
    with pytest.raises(UnsupportedError, match="no bitwise ops"):
        compiled(lambda case: [ops.bit_not(case.input(2, dtype=INT64))])


def test_masks_and_norms_are_safe_in_fp16():
    case = Case()
    x, mask = case.input(2, 1, 4, 8), case.choice([0, LOWEST], 2, 1, 1, 4)
    loud = case.choice([-800, 800], 3, 96)
    graph = Graph(
        (x, mask, loud), {"attended": ops.Attention(0.3)(x, x, x, mask), "normal": case.norm(case.linear(loud, 96))}
    )
    inputs = case.inputs((1, 1, 1)) | {
        "x1": np.array([[LOWEST, LOWEST, 0, 0], [LOWEST] * 4], FLOAT32).reshape(2, 1, 1, 4)
    }
    with compiled(graph, "fp16") as model:
        outputs, expected = model.run(inputs), interpret(graph, inputs)
    assert np.isfinite(outputs["attended"]).all()
    np.testing.assert_allclose(outputs["attended"][0], expected["attended"][0], atol=1e-2)
    np.testing.assert_allclose(outputs["normal"], expected["normal"], atol=1e-2)
    # The CPU device computes halves in fp32, so the types that another device would use are checked too.
    plan, _ = make_plan(graph, "fp16")
    types = {(x["method"], x["type"]) for x in plan["templates"] if "method" in x}
    assert {("gemm", "float16"), ("matmul", "float16"), ("layerNormalization", "float32")} <= types
    assert ("layerNormalization", "float16") not in types


def test_lower_precisions_shrink_the_weights():
    graph = Case().graph(lambda case: [case.linear(case.input(BATCH, 512), 256)])
    full, half, quarter = (make_plan(graph, precision)[1].size for precision in ("fp32", "fp16", "int8"))
    assert half == full // 2 and quarter < 0.26 * full


def test_a_padded_average_is_one_pool():
    def average(case):
        return [
            ops.div(
                ops.Pool(ops.add, ops.Window(*[ops.WindowAxis(2, 3, pad_before=1)] * 2))(case.input(1, 2, 2, 1)),
                constant(9, FLOAT32),
            )
        ]

    with compiled(average) as model:
        np.testing.assert_allclose(model.run({"x0": np.full((1, 2, 2, 1), 9)})["y0"], 4, rtol=1e-6)
    methods = [x["method"] for x in make_plan(Case().graph(average), "fp32")[0]["templates"] if "method" in x]
    assert methods == ["pad", "averagePool2d"]


def browser_megabytes():
    return (
        sum(child.memory_info().rss for child in psutil.Process().children(recursive=True) if "webnn" in child.exe())
        / 2**20
    )


def test_500_shapes_and_a_thousand_runs_leak_nothing():
    """A graph that stayed would keep 0.5 MB of weights twice over, and a run's result is 0.25 MB."""

    def wide(case):
        return [case.linear(case.input(BATCH, 1024), 128), ops.Broadcast((256, 256))(case.input())]

    def megabytes_after(batches):
        for batch in batches:
            assert model.run({"x0": np.zeros((batch, 1024), FLOAT32), "x1": 1})["y0"].shape == (batch, 128)
        return browser_megabytes()

    with compiled(wide) as model:
        settled = megabytes_after([*range(100), *[1] * 200])
        assert megabytes_after(range(100, 500)) < settled + 100
        assert megabytes_after([499, 498] * 500) < settled + 100
        assert model.details["graphs"] == "4 of 4 kept, 501 built"
