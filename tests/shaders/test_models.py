"""Whole models and commands. `python -m benchmarks.gpu` checks the large checkpoints."""

import numpy as np
import pytest
from checkpoints import padded_batch, reference_outputs, save_checkpoint, save_image_checkpoint
from profiling_fakes import linear_model
from tiny_encoder import tiny_encoder

import palmtop
from palmtop.backends import probes, roofline
from palmtop.backends.backend import find_backend
from palmtop.backends.settings import Settings
from palmtop.backends.shaders import search
from palmtop.backends.shaders.search import best_tiles
from palmtop.backends.shaders.target import ShaderTiles
from palmtop.passes import optimize
from palmtop.profiling.executors.local import LocalExecutor
from palmtop.reports.document import plain
from palmtop.reports.profile import document

pytestmark = pytest.mark.slow


def assert_as_transformers(model, theirs, inputs):
    references = reference_outputs(theirs, inputs)
    for name, output in model.run(inputs).items():
        np.testing.assert_allclose(output, references[name], atol=1e-4)


@pytest.mark.models
def test_bert_matches_transformers_in_seven_dispatches_a_layer(backend, tmp_path):
    counts = []
    for layers in 1, 3:
        theirs = save_checkpoint(tmp_path / str(layers), layers=layers)
        model = palmtop.compile(tmp_path / str(layers), backend=backend)
        assert_as_transformers(model, theirs, padded_batch(theirs.config))
        counts.append(int(model.details["dispatches"]))
    assert counts[1] - counts[0] == 2 * 7
    assert palmtop.compile(tmp_path / "3", backend=backend).from_cache


@pytest.mark.models
@pytest.mark.parametrize("family", ["vit", "resnet"])
def test_image_models_match_transformers(vulkan, family, tmp_path):
    theirs = save_image_checkpoint(tmp_path, family, "ForImageClassification")
    images = np.random.default_rng(0).standard_normal((2, 3, 16, 16), np.float32)
    assert_as_transformers(palmtop.compile(tmp_path, backend=vulkan), theirs, {"pixel_values": images})


def test_bench_holds_a_kernel_to_limits_measured_on_the_adapter(backend, monkeypatch):
    probing = find_backend(backend).probe_plan(Settings(backend))
    found = probes.measure_limits(
        probing._replace(levels=(roofline.MemoryLevel("memory", None, 4 << 20),), seconds=0.005)
    )
    assert found.operations["fp32"] > 0
    assert "bf16" not in found.operations
    assert min(found.bandwidths[0].read, found.bandwidths[0].mixed) > 0
    monkeypatch.setattr(LocalExecutor, "limits", lambda executor, settings: found)
    record = palmtop.bench("add:1000", backend=backend, iterations=2)
    assert [case.outcome for case in record.cases] == ["right"] and record.limits
    assert record.details["adapter"].startswith(find_backend(backend).adapters()[0].name)


@pytest.fixture
def _cached_tiles(vulkan, monkeypatch):
    """For the process that compiles to find."""
    monkeypatch.setattr(search, "_best", lambda adapter, height: ShaderTiles().short)
    best_tiles.__wrapped__(find_backend(vulkan).adapters()[0])


@pytest.mark.usefixtures("_cached_tiles")
def test_tune_picks_the_cpu_for_a_tiny_model(vulkan, monkeypatch):
    """The adapter poses as real hardware, or it would not be tried. Its round trip takes many times the whole model."""
    backends = {name: find_backend(name).capabilities()._replace(software=False) for name in (vulkan, "cpu")}
    monkeypatch.setattr(LocalExecutor, "available_backends", lambda executor: backends)
    tuning = palmtop.tune(linear_model(), precision="fp32", threads=1, max_memory=4000)
    assert [(x.backend, x.objections) for x in tuning.candidates] == [("cpu", []), (vulkan, [])]


@pytest.mark.models
@pytest.mark.usefixtures("_cached_tiles")
def test_a_profile_names_the_adapter_and_lists_the_transfers(vulkan, tmp_path):
    save_checkpoint(tmp_path / "model", layers=1)
    report = palmtop.profile(tmp_path / "model", backend=vulkan, seq_length=8, iterations=2, advice_seconds=0)
    assert report.backend_details["adapter"] in plain(document(report).answer)
    assert {"(upload)", "(read-back)"} <= {layer.name for layer in report.layers.layers}


def test_auto_has_an_estimate_for_every_product(vulkan):
    graph = optimize(tiny_encoder())
    estimates = find_backend(vulkan).estimate(graph, [{"batch": 1, "length": 9}])
    assert [list(x) for x in estimates.values()] == [["fp32", "fp16", "int8"], ["fp32"], ["fp32", "fp16", "int8"]]
    assert all(x["int8"] < x["fp16"] < x["fp32"] for x in estimates.values() if len(x) > 1)
