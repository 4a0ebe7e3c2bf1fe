"""The WebGPU engine and the shell around it, on the browser's software adapter."""

import gc
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from op_cases import CASES, LENGTH, SIZES, Case, assert_matches, linear_epilogues
from rounded_layers import check_rounded_layers, one_by_one
from shader_checks import SMALL_BUFFER, assert_runs_in_slices, mixing_rows, wide_rows
from tiny_encoder import ROWS, tiny_encoder

import palmtop
from palmtop.backends.compilation import compile_graph
from palmtop.backends.settings import Settings
from palmtop.backends.shaders import emit
from palmtop.errors import DeviceError, InputError, UnsupportedError
from palmtop.graph import interpret, ops

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("browser")]

WEBGPU = Settings("webgpu", no_optimize=True)
IDS = {"ids": np.array([[3, 1, 4, 1, 5]]), "mask": np.array([[1, 1, 1, 1, 0]])}


def check(build, settings):
    case = Case()
    graph = case.graph(build)
    with compile_graph(graph, settings) as model:
        for sizes in SIZES[:4]:  # The last is only longer, and a software adapter is slow.
            inputs = case.inputs(sizes)
            outputs = model.run(inputs)
            for name, expected in interpret(graph, inputs).items():
                assert_matches(outputs[name], expected, settings.precision, f"{graph.outputs[name]} at {sizes}")


@pytest.mark.parametrize("build", CASES)
def test_fp32_matches_the_numpy_meaning(build):
    check(build, WEBGPU)


def test_int8_stays_close():
    check(linear_epilogues, WEBGPU._replace(precision="int8"))


@pytest.mark.models
def test_minilm_matches_the_cpu():
    """`python -m benchmarks.gpu -b webgpu --alone` checks the models that take a software adapter longer."""
    name, feed = "sentence-transformers/all-MiniLM-L6-v2", {"input_ids": [[101, 7592, 2088, 102]]}
    with palmtop.compile(name, threads=1) as reference, palmtop.compile(name, backend="webgpu") as model:
        for output, expected in zip(model.run(feed).values(), reference.run(feed).values(), strict=True):
            np.testing.assert_allclose(output, expected, atol=1e-4)


@pytest.fixture(scope="module")
def encoder():
    with compile_graph(tiny_encoder(), Settings("webgpu")) as model:
        yield model


def test_an_index_outside_its_table_is_named_and_spoils_no_later_run(encoder):
    with pytest.raises(InputError, match=f"ids holds {2**40}, but the table.* has rows 0 to {ROWS - 1}"):
        encoder.run({"ids": np.array([[1, 2**40]])})
    assert_matches(encoder.run(IDS)["hidden"], interpret(tiny_encoder(), IDS)["hidden"])


def test_a_driver_that_would_end_a_long_loop_early_is_refused(monkeypatch):
    """SwiftShader has no such limit, so the loops are written with one."""
    language = emit.LANGUAGES["wgsl"]
    templates = {**language.templates, "for": "for (var {0} = {1}; {0} < min({2}, 65535); {0} += {3})"}
    monkeypatch.setitem(emit.LANGUAGES, "wgsl", replace(language, templates=templates))
    graph = Case().graph(lambda case: [ops.matmul(case.input(3, LENGTH), case.input(LENGTH, 4))])

    def ones(depth):
        return {"x0": np.ones((3, depth), np.float32), "x1": np.ones((depth, 4), np.float32)}

    with compile_graph(graph, WEBGPU) as model:
        with pytest.raises(InputError, match="a long loop, which its driver would end early"):
            model.run(ones(300_000))
        assert (model.run(ones(1000))["y0"] == 1000).all()


def test_threads_may_share_a_model(encoder):
    feeds = [{"ids": np.full((1, length), length)} for length in range(1, 7)]
    with ThreadPoolExecutor(3) as pool:
        for feed, outputs in zip(feeds, pool.map(encoder.run, feeds), strict=True):
            np.testing.assert_array_equal(outputs["hidden"], encoder.run(feed)["hidden"])


def test_the_gpu_times_each_dispatch(encoder):
    upload, *dispatches, read_back = encoder.trace(IDS)
    assert (upload.layer, read_back.layer) == ("(upload)", "(read-back)")
    assert len(dispatches) == int(encoder.details["dispatches"]) and all(span.seconds > 0 for span in dispatches)


def test_weights_that_span_several_uploads_arrive_whole():
    case = Case()
    graph = case.graph(
        lambda case: [ops.Gather()(case.weight(9001, 257), case.choice([0, 4080, 8160, 9000], 16, dtype="int64"))]
    )
    with compile_graph(graph, WEBGPU) as model:
        inputs = case.inputs((1, 1, 1))
        np.testing.assert_array_equal(model.run(inputs)["y0"], interpret(graph, inputs)["y0"])


def test_a_batch_larger_than_a_buffer_runs_in_slices_unless_its_rows_meet(browser):
    lower = """(bytes) => {
        const [limits, name] = [GPUSupportedLimits.prototype, "maxStorageBufferBindingSize"];
        const real = Object.getOwnPropertyDescriptor(limits, name);
        Object.defineProperty(limits, name, { get: () => bytes });
        globalThis.restore = () => void Object.defineProperty(limits, name, real);
    }"""
    browser.evaluate(lower, SMALL_BUFFER)
    try:
        with compile_graph(Case().graph(wide_rows), WEBGPU) as model:
            assert_runs_in_slices(model)
        with compile_graph(Case().graph(mixing_rows), WEBGPU) as model, pytest.raises(InputError, match="they need"):
            model.run({"x0": np.zeros((SMALL_BUFFER, 1))})
    finally:
        browser.evaluate("() => restore()")


def doubling():
    return Case().graph(lambda case: [ops.mul(case.input(4), 2.0)])


def test_a_software_adapter_is_named_and_is_no_gpu(encoder):
    assert "software adapter" in encoder.details["adapter"]
    with pytest.raises(UnsupportedError, match=re.escape("no GPU, only google swiftshader")):
        compile_graph(doubling(), WEBGPU._replace(accelerator="gpu"))


@pytest.fixture
def last_device(browser):
    """Keeps the next model's device in the page as `device`."""
    browser.evaluate("""() => {
        const { requestDevice } = GPUAdapter.prototype;
        GPUAdapter.prototype.requestDevice = async function (wish) {
            GPUAdapter.prototype.requestDevice = requestDevice;
            return (globalThis.device = await requestDevice.call(this, wish));
        };
    }""")


def test_a_lost_device_is_an_error(browser, last_device):
    with compile_graph(doubling(), WEBGPU) as model:
        assert model.run({"x0": [1, 2, 3, 4]})["y0"].tolist() == [2, 4, 6, 8]
        browser.evaluate("() => device.destroy()")
        with pytest.raises(DeviceError, match="The GPU was lost"):
            model.run({"x0": [1, 2, 3, 4]})


def test_a_model_that_is_dropped_frees_its_device(browser, last_device):
    compile_graph(doubling(), WEBGPU)
    gc.collect()
    assert browser.evaluate("async () => (await device.lost).reason") == "destroyed"


@pytest.mark.parametrize("precision", ["fp16", "int8", "int4"])
def test_smaller_weights_give_the_product_of_their_dequantised_values(precision):
    settings = Settings("webgpu", precision, no_optimize=True)
    check_rounded_layers(one_by_one(lambda graph: compile_graph(graph, settings)), precision, "fp32")
