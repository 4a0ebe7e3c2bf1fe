"""Ways in which other engines have given wrong answers, or none, on a GPU."""

import itertools
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from op_cases import LENGTH, LOWEST, Case, assert_matches
from shader_checks import compiled
from tiny_encoder import LONGEST, ROWS, tiny_encoder

import palmtop
from palmtop.backends.backend import find_backend
from palmtop.backends.compilation import compile_graph
from palmtop.backends.settings import Settings
from palmtop.backends.shaders import hosts, search
from palmtop.backends.shaders.search import best_tiles
from palmtop.errors import DeviceError
from palmtop.graph import INT64, constant, interpret, ops
from palmtop.profiling.agreement import measure_agreement

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
ENCODER = tiny_encoder()


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


def tokens(batch, length):
    return {"ids": RNG.integers(0, ROWS, (batch, length)), "mask": np.ones((batch, length), np.int64)}


@pytest.fixture
def encoder(backend):
    with compile_graph(ENCODER, Settings(backend)) as model:
        yield model


@pytest.mark.parametrize("index", [ROWS, -1, 2**32, 2**40 + 3, -(2**63)])
def test_an_index_outside_its_table_is_named_and_never_wraps(encoder, index):
    with pytest.raises(palmtop.InputError, match=f"ids holds {index}, but the table words has rows 0 to {ROWS - 1}"):
        encoder.run({"ids": [[1, index, 2]]})
    assert np.isfinite(encoder.run({"ids": [[1, 3, 2]]})["hidden"]).all()


def test_an_index_that_is_computed_keeps_all_its_bits(backend):
    graph = Case().graph(lambda case: [ops.Gather()(case.weight(7), ops.mul(case.input(1, dtype=INT64), 2**31))])
    with pytest.raises(palmtop.InputError, match=f"the index {2**32}"):
        compiled(graph, backend).run({"x0": [2]})


def test_results_stay_valid_and_threads_can_share_a_model(encoder):
    inputs = [tokens(batch, length) for batch, length in ((1, 3), (0, 5), (3, LONGEST), (2, 17))]
    inputs[3]["mask"][0, :9] = inputs[3]["mask"][1] = 0  # padded on the left, beside a row that is all padding
    with ThreadPoolExecutor(3) as callers:
        outputs = list(callers.map(encoder.run, inputs * 3))
    for given, output in zip(inputs * 3, outputs, strict=True):
        assert_matches(output["hidden"], interpret(ENCODER, given)["hidden"])


def test_new_shapes_compile_nothing_and_memory_levels_off(encoder, monkeypatch):
    encoder.run(tokens(3, LONGEST))
    for method in "compile", "allocate", "bind":
        monkeypatch.setattr(encoder._executable._device, method, None)
    resident = []
    for _ in range(3):
        for batch, length in itertools.product(range(4), range(1, LONGEST)):
            assert encoder.run(tokens(batch, length))["hidden"].shape[:2] == (batch, length)
        resident.append(psutil.Process().memory_info().rss)
    assert resident[-1] - resident[0] < 8 << 20


def test_layers_are_timed_between_the_upload_and_the_read_back(encoder):
    spans = encoder.trace(tokens(2, 20))
    assert [spans[0].layer, spans[-1].layer, len(spans)] == ["(upload)", "(read-back)", len(encoder.layer_table.steps)]
    assert {"words", "self", "norm"} <= {span.layer for span in spans}
    assert all(0 < span.seconds < 200 for span in spans)
    assert [span.start for span in spans] == sorted(span.start for span in spans)


def test_the_lowest_float_as_a_mask_and_large_values_in_a_norm_stay_right_in_fp16(backend):
    def build(case):
        x = case.linear(case.norm(case.input(1, 2, LENGTH, 32)), 16)
        return [ops.Attention(0.25)(x, x, x, case.input(1, 2, 1, LENGTH))]

    graph = Case().graph(build)
    inputs = {"x0": RNG.choice(np.float32([-800, 800]), (1, 2, 90, 32)), "x1": np.full((1, 2, 1, 90), LOWEST)}
    inputs["x1"][0, 0, 0, 70:] = 0
    output = compiled(graph, backend, "fp16").run(inputs)["y0"]
    np.testing.assert_allclose(output, interpret(graph, inputs)["y0"], atol=1e-2, equal_nan=False)


def test_int8_rows_keep_to_themselves_and_bear_huge_channels(backend):
    graph = Case().graph(lambda case: [case.linear(case.input(LENGTH, 1024), 1024)])
    model = compiled(graph, backend, "int8", packed_dots=True)
    x = floats(4, 1024) * np.where(np.isin(np.arange(1024), (77, 588)), 100, 1).astype("f")
    clean = model.run({"x0": x})
    assert measure_agreement([{"x0": x}], [clean], [interpret(graph, {"x0": x})], real=True).worst > 0.999
    x[1, 1023], x[2] = np.nan, 0
    output = model.run({"x0": x})["y0"]
    assert np.isnan(output[1]).all()
    np.testing.assert_array_equal(output[2], graph.outputs["y0"].inputs[2].load())
    np.testing.assert_array_equal(output[[0, 3]], clean["y0"][[0, 3]])


def test_integer_sums_never_saturate(backend):
    weight, bias = constant([[-128] * 64, [127] * 64], np.int8), constant([0, 0], np.int32)
    graph = Case().graph(lambda case: [ops.Linear()(case.input(64, dtype=np.uint8), weight, bias)])
    assert compiled(graph, backend).run({"x0": [255] * 64})["y0"].tolist() == [-64 * 255 * 128, 64 * 255 * 127]


def test_inputs_too_large_for_a_buffer_are_refused_and_the_model_still_runs(backend):
    model = compiled(Case().graph(lambda case: [ops.Broadcast((LENGTH, LENGTH))(case.input(LENGTH))]), backend)
    with pytest.raises(palmtop.InputError, match=r"too large for .* Use smaller ones"):
        model.run({"x0": floats(40_000)})
    assert model.run({"x0": [1, 2]})["y0"].tolist() == [[1, 2], [1, 2]]


def test_a_lost_device_is_an_error(vulkan):
    from palmtop.backends.shaders.hosts import wgpu_host

    wgpu_host._shared_device.cache_clear()  # so that no other model has the device that is lost
    model = compile_graph(ENCODER, Settings(vulkan))
    wgpu_host._shared_device.cache_clear()
    model.run(tokens(1, 3))
    model._executable._device._device.destroy()
    with pytest.raises(DeviceError, match="The GPU failed or was lost"):
        model.run(tokens(1, 3))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_an_error_rather_than_a_hang(encoder):
    def child():
        with pytest.raises(DeviceError, match="after a fork"):
            encoder.run(tokens(1, 3))
        with pytest.raises(DeviceError, match="after a fork"):
            compile_graph(ENCODER, encoder.settings)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(200)
    assert process.exitcode == 0


def test_only_a_named_interface_takes_a_software_adapter(vulkan, monkeypatch):
    from palmtop.backends.shaders.hosts import wgpu_host

    software = wgpu_host.adapters()[0]._replace(name="pipe", software=True)
    monkeypatch.setattr(wgpu_host, "adapters", lambda: [software])
    assert find_backend("vulkan").capabilities().software
    assert "a software adapter" in compile_graph(ENCODER, Settings("vulkan", accelerator="PIPE")).details["adapter"]
    for settings, message in [
        (Settings("gpu"), "found no GPU, only pipe, Vulkan, a software adapter"),
        (Settings("metal"), "found no Metal adapter"),
        (Settings("vulkan", accelerator="gpu"), "No vulkan adapter matches 'gpu'. This machine has: pipe"),
        (Settings("vulkan", "bf16"), "cannot run bf16. Use one of: fp32, fp16"),
    ]:
        with pytest.raises(palmtop.UnsupportedError, match=message):
            compile_graph(ENCODER, settings)


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    monkeypatch.delitem(sys.modules, f"{hosts.__name__}.opencl", raising=False)
    with pytest.raises(palmtop.UnsupportedError, match=r"pip install 'palmtop\[gpu\]'"):
        find_backend("opencl").capabilities()


def test_unsupported_nodes_are_named(vulkan):
    graph = Case().graph(lambda case: [ops.exp(case.input(3, dtype=np.float64), name="wide")])
    assert list(find_backend(vulkan).unsupported_ops(graph, Settings(vulkan))) == [graph.outputs["y0"]]
    with pytest.raises(palmtop.UnsupportedError, match="exp at 'wide': float64 is only stored and converted"):
        compiled(graph, vulkan)


def test_the_search_keeps_the_fastest_tile_and_runs_once(vulkan, monkeypatch):
    adapter, timed = find_backend(vulkan).adapters()[0]._replace(driver="for one test"), []
    assert search._seconds(adapter, "single", search.CANDIDATES["single"][0], 2) > 0
    monkeypatch.setattr(
        search,
        "_seconds",
        lambda _, height, tile, repeats: timed.append(tile) or 1 + (tile != search.CANDIDATES[height][-1]),
    )
    assert list(best_tiles.__wrapped__(adapter)) == [tiles[-1] for tiles in search.CANDIDATES.values()]
    timed.clear()
    assert best_tiles.__wrapped__(adapter).tall == search.CANDIDATES["tall"][-1]
    assert not timed


OUT_OF_MEMORY = """
import resource, sys, numpy, psutil, pytest, op_cases, shader_checks
from palmtop.errors import DeviceError
from palmtop.graph import ops
square = lambda case: ops.exp(ops.Broadcast((op_cases.LENGTH,) * 2)(case.input(op_cases.LENGTH)))
graph = op_cases.Case().graph(lambda case: [ops.Reduce(ops.add, (0, 1))(ops.CumSum(1)(square(case)))])
model = shader_checks.compiled(graph, sys.argv[1])
model.run({"x0": [0]})
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (60 << 20), -1))
with pytest.raises(DeviceError, match="out of memory .* Use a smaller batch"):
    model.run({"x0": numpy.zeros(5600)})
assert model.run({"x0": [0, 0]})["y0"] == 6
"""


def test_too_little_memory_is_an_error_and_the_model_still_runs(backend):
    if not find_backend(backend).capabilities().software:
        pytest.skip("a process's limits do not bound a real GPU's memory")
    subprocess.run(
        [sys.executable, "-c", OUT_OF_MEMORY, backend], cwd=Path(__file__).parents[1] / "support", check=True
    )
