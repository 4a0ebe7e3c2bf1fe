"""The engine in a real browser: threads, memory, and the choice of an instruction set."""

import json
import time

import numpy as np
import pytest
from op_cases import BATCH, LENGTH, Case, assert_matches

from palmtop import InputError, SettingsError, UnsupportedError
from palmtop.backends.backend import find_backend
from palmtop.backends.compilation import build_graph, compile_graph
from palmtop.backends.probes import probe_graph
from palmtop.backends.roofline import ProbePlan
from palmtop.backends.settings import Settings
from palmtop.backends.web.browser.executable import PageExecutable
from palmtop.backends.web.browser.probes import measure_limits_in
from palmtop.backends.web.browser.shared import shared_page
from palmtop.backends.web.wasm import compiler
from palmtop.graph import FLOAT32, INT64, Constant, Graph, Input, constant, interpret, ops
from palmtop.machines.browser import launch

pytestmark = pytest.mark.slow

PLAIN = (("instruction_set", "simd128"),)


def two_layers(case):
    return [case.linear(case.linear(case.input(LENGTH, 160), 72), 20)]


def modules_of(artifact):
    return {module["name"] for module in json.loads(bytes(artifact.sections["plan.json"]))["modules"]}


def artifact_of(graph, precision="fp32", options=()):
    return build_graph(graph, Settings("wasm", precision, options=options))


def run_in(tab, artifact, inputs, **options):
    executable = PageExecutable(tab, artifact, "wasm", options)
    try:
        return executable.run(list(inputs.values()), [])[0], executable.details
    finally:
        executable.close()


def test_int8_sums_of_the_largest_levels_are_exact_in_every_module_over_the_same_weights(instruction_sets):
    """A row with one value is rotated into levels that are all 127 or -127, in both operands."""
    x = Input("x", FLOAT32, (LENGTH, 128))()
    weight = np.concatenate([np.eye(128), -np.eye(128)])
    graph = Graph((x,), {"y": ops.Linear()(x, constant(weight, FLOAT32), constant(np.zeros(256), FLOAT32))})
    artifact, inputs = artifact_of(graph, "int8"), {"x": np.float32(3 * weight[::19])}
    assert len(modules_of(artifact)) == 4
    for name in instruction_sets:
        output, details = run_in(shared_page(), artifact, inputs, instruction_set=name, threads=1)
        assert details["instruction_set"] == name
        np.testing.assert_allclose(output, inputs["x"] @ weight.T, atol=1e-5)


def test_a_dot_product_that_this_processor_gets_wrong_is_refused(instruction_sets):
    case = Case()
    lacking = next(name for name in ("relaxed-simd-sdot", "relaxed-simd-vnni") if name not in instruction_sets)
    with pytest.raises(UnsupportedError, match=f"cannot run {lacking}"):
        compile_graph(case.graph(two_layers), Settings("wasm", options=(("instruction_set", lacking),)))


def test_any_number_of_threads_gives_the_same_bits_and_idle_ones_sleep():
    case = Case()
    graph = case.graph(two_layers)
    artifact, inputs = artifact_of(graph), case.inputs((1, 300, 1))
    with launch() as browser:
        alone, details = run_in(browser.open(isolated=False), artifact, inputs, threads=2)
        assert details["threads"] == "1"
        assert "Cross-Origin-Opener-Policy" in details["warning"]
        assert "Cross-Origin-Embedder-Policy" in details["warning"]
        assert_matches(alone, interpret(graph, inputs)["y0"])

        others = browser.processes()
        executable = PageExecutable(browser.open(), artifact, "wasm", {"threads": 5})
        for _ in range(20):
            np.testing.assert_array_equal(executable.run(list(inputs.values()), [])[0], alone)
        assert executable.details["threads"] == "5"
        assert "warning" not in executable.details
        time.sleep(0.5)
        before = browser.processes()
        time.sleep(1)
        assert max(seconds - before[tab] for tab, seconds in browser.processes().items() if tab not in others) < 0.05
        executable.close()


@pytest.mark.usefixtures("browser")
def test_sizes_beyond_32_bits_and_a_bad_index_are_refused_and_the_model_still_runs():
    rows, ids = Input("rows", FLOAT32, (BATCH, 1))(), Input("ids", INT64, (LENGTH,))()
    outer = ops.add(rows, ops.Gather(0)(constant(np.arange(7), FLOAT32, "table"), ids))
    graph = Graph((rows, ids), {"y": ops.Reduce(ops.maximum, (0, 1))(ops.CumSum(1)(outer))})

    def inputs(batch, length, index=1):
        return {"rows": np.ones((batch, 1), np.float32), "ids": np.full(length, index)}

    with compile_graph(graph, Settings("wasm", threads=2, options=PLAIN)) as model:
        with pytest.raises(InputError, match="not enough memory"):
            model.run(inputs(2**15, 2**15))  # an intermediate of exactly 2**32 bytes
        with pytest.raises(InputError, match=f"{2**32 + 1}, but the table table has rows 0 to 6"):
            model.run(inputs(2, 3, 2**32 + 1))
        for length in 3, 5000, 2:
            assert model.run(inputs(40, length))["y"].item() == 2 * length


@pytest.mark.usefixtures("browser")
def test_each_step_is_timed_in_order():
    case = Case()
    with compile_graph(case.graph(two_layers), Settings("wasm", threads=2, options=PLAIN)) as model:
        first, second = model.trace(case.inputs((1, 500, 1)))
    assert first.kind == second.kind == "Linear"
    assert first.start == 0 < first.seconds == pytest.approx(second.start)


def test_a_module_is_left_out_only_if_its_fallback_is_the_same():
    """The probe's code is the same for both dot products, and no browser takes one for the other."""

    assert modules_of(artifact_of(probe_graph([ops.Arithmetic("fp32")]))) == {"simd128", "relaxed-simd"}
    assert modules_of(artifact_of(probe_graph([ops.Arithmetic("int8")]))) > {"relaxed-simd-sdot", "relaxed-simd-vnni"}


def test_limits_are_measured_in_the_page():
    limits = measure_limits_in(shared_page(), ProbePlan(Settings("wasm", options=PLAIN), levels=()))
    assert set(limits.operations) == {"fp32", "fp16", "int8", "int4"}


def test_denormal_weights_are_stored_as_zeros():
    x = Input("x", FLOAT32, (LENGTH, 2))()
    layer = ops.Linear()(x, constant([[1e-40, 3], [-1e-39, np.nan]], FLOAT32), constant([0, 0], FLOAT32))
    stored = np.frombuffer(artifact_of(Graph((x,), {"y": layer}), options=PLAIN).sections["weights.bin"], np.float32)
    np.testing.assert_array_equal(stored[stored != 0], [3, np.nan])


def test_weights_beyond_32_bits_are_refused_before_they_are_read():
    x, weight = Input("x", FLOAT32, (1, 2**15))(), Constant(pytest.fail, FLOAT32, (2**15, 2**15))()
    graph = Graph((x,), {"y": ops.Linear()(x, weight, constant(np.zeros(2**15), FLOAT32))})
    with pytest.raises(UnsupportedError, match="4 GiB"):
        compiler.compile_graph(graph, Settings("wasm"))


@pytest.mark.parametrize("wrong", [{"accelerator": "gpu"}, {"options": (("instruction_set", "avx2"),)}])
def test_impossible_settings_are_refused(wrong):
    with pytest.raises(SettingsError, match="wasm backend"):
        find_backend("wasm").check_options(Settings("wasm", **wrong))


@pytest.mark.usefixtures("browser")
def test_every_float16_converts_as_numpy_does():
    halves = np.arange(2**16).astype(np.uint16).view(np.float16)
    wide = halves.astype(np.float32)
    with np.errstate(all="ignore"):
        ties = (wide[:-1] + wide[1:]) / 2
        floats = np.concatenate([wide, ties, ties * 1.0001, ties * 0.9999, [65519, 65520, 1e9]]).astype(np.float32)
        narrowed = floats.astype(np.float16)
    half, single = Input("half", halves.dtype, (BATCH,))(), Input("single", FLOAT32, (LENGTH,))()
    graph = Graph((half, single), {"wide": ops.Cast(FLOAT32)(half), "narrow": ops.Cast(halves.dtype)(single)})
    with compile_graph(graph, Settings("wasm", options=PLAIN)) as model:
        outputs = model.run({"half": halves, "single": floats})
    np.testing.assert_array_equal(outputs["wide"], wide)
    np.testing.assert_array_equal(outputs["narrow"], narrowed)
