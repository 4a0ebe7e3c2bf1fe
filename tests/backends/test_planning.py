import numpy as np
import op_cases
import pytest
from onnx_exports import parse_model

import palmtop
from palmtop.backends.compilation import compile_graph
from palmtop.backends.cpu.lowering import images
from palmtop.backends.settings import Settings
from palmtop.graph import interpret
from palmtop.hardware import CACHE_PROFILES, Caches, local

TINY = Caches(l1=4096, l2=16384, line=32, l1_ways=2)


def weights(**shapes):
    return {name: np.ones(shape, np.float32) for name, shape in shapes.items()}


LAYERS = parse_model(
    "float[N, 2048] x", "h = MatMul(x, wide)\ny = MatMul(h, small)", **weights(wide=(2048, 96), small=(96, 48))
)
BLOCK = parse_model(
    "float[1, 3, 32, 32] x",
    """a = Conv<pads = [1, 1, 1, 1]>(x, stem)
    b = Relu(a)
    c = Conv<pads = [1, 1, 1, 1], group = 64>(b, depthwise)
    d = Conv<pads = [1, 1, 1, 1]>(c, full)
    e = Add(d, b)
    y = GlobalAveragePool(e)""",
    **weights(stem=(64, 3, 3, 3), depthwise=(64, 1, 3, 3), full=(64, 64, 3, 3)),
)


def test_the_named_profiles():
    sizes = {name: (caches.l1 >> 10, caches.l2 >> 10) for name, caches in CACHE_PROFILES.items()}
    assert sizes == {"generic": (32, 256), "android": (32, 1024), "ios": (64, 3072)}
    with pytest.raises(palmtop.SettingsError, match="generic, android, ios"):
        palmtop.plan(LAYERS, caches="toaster")
    with pytest.raises(palmtop.SettingsError, match="no size called 'M'"):
        palmtop.plan(LAYERS, sizes={"M": 1})
    for options in {"sizes": {"N": -3}}, {"sizes": {"N": "3"}}, {"precision": "auto"}:
        with pytest.raises(palmtop.SettingsError):
            palmtop.plan(LAYERS, **options)


def test_blocks_grow_with_the_cache_and_only_large_weights_stream():
    plans = {name: palmtop.plan(LAYERS, caches=name, sizes={"N": 1000}) for name in CACHE_PROFILES}
    small, large = plans["generic"][0], plans["ios"][0]
    assert small.tile["block_depth"] < large.tile["block_depth"] and small.tile["block_rows"] < large.tile["block_rows"]
    for wide, narrow in plans.values():
        assert wide.operands["weights"].streams and wide.prefetch_distance > 0
        assert not narrow.operands["weights"].streams and narrow.prefetch_distance == 0
        assert (wide.operands["weights"].reuse, wide.operands["input"].reuse) == (1000, 96)


@pytest.fixture
def blocked_depthwise(monkeypatch):
    """As on every instruction set but AVX-512."""
    monkeypatch.setattr(images, "_suits_unpacked", lambda *_: False)


@pytest.mark.usefixtures("blocked_depthwise")
def test_an_image_changes_layout_once():
    plan = palmtop.plan(BLOCK)
    assert [op.kernel for op in plan][:4] == ["Transpose", "StemConvolution", "PackedWindow", "IndirectConvolution"]
    assert [op.layout for op in plan][:4] == [
        "NCHW to NHWC",
        "NHWC",
        f"NC{plan[2].tile['channels']}HW{plan[2].tile['channels']}",
        "NHWC",
    ]
    assert sum(op.kernel == "Transpose" for op in plan) == 1


def test_a_narrow_first_layer_reads_its_image_as_it_comes():
    stem = parse_model("float[1, 3, 32, 32] x", "a = Conv(x, w)\ny = GlobalAveragePool(a)", **weights(w=(8, 3, 3, 3)))
    assert [op.layout for op in palmtop.plan(stem) if op.op == "Conv"] == ["NCHW"]


def test_a_block_runs_in_bands_only_if_its_images_overflow_the_cache():
    gemv = parse_model(
        "float[1, 8, 64, 64] x",
        "a = Conv(x, expand)\nb = Relu(a)\ny = Conv<pads = [1, 1, 1, 1], group = 48>(b, depthwise)",
        **weights(expand=(48, 8, 1, 1), depthwise=(48, 1, 3, 3)),
    )
    banded = {
        name: [op.kernel for op in palmtop.plan(gemv, caches=name) if "band_rows" in op.tile] for name in CACHE_PROFILES
    }
    assert banded.pop("generic") in (
        ["Transpose", "Linear", depthwise] for depthwise in ("PackedWindow", "UnpackedWindow")
    )
    assert banded == {"android": [], "ios": []}


def test_access_patterns():
    model = parse_model(
        "int64[N] ids, float[8] scale", "rows = Gather(table, ids)\ny = Mul(rows, scale)", **weights(table=(9, 8))
    )
    lookup, product = palmtop.plan(model, sizes={"N": 5})
    assert [x.pattern for x in lookup.operands.values()] == ["sequential", "gathered", "broadcast"]
    assert [(x.pattern, x.reuse, x.size) for x in product.operands.values()] == [
        ("sequential", 1, 160), ("sequential", 1, 160), ("broadcast", 5, 32),
    ]  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        op_cases.linear_layers,
        op_cases.convolutions,
        op_cases.depthwise_and_pools,
        op_cases.blocks_too_large_for_the_cache,
    ],
)
@pytest.mark.parametrize("caches", [TINY, CACHE_PROFILES["ios"]], ids=["tiny", "ios"])
def test_kernels_are_right_for_any_cache(build, caches, monkeypatch, guards):
    processor = local.host()
    clusters = (processor.clusters[0]._replace(caches=caches),)
    monkeypatch.setattr("palmtop.hardware.host", lambda: processor._replace(clusters=clusters))
    case = op_cases.Case()
    graph, inputs = case.graph(build), case.inputs((3, 70, 33))
    outputs = compile_graph(graph, Settings(threads=2)).run(inputs)
    for name, expected in interpret(graph, inputs).items():
        op_cases.assert_matches(outputs[name], expected)
