"""Older lavapipe silently ends a thread's loops after 65,535 turns. A run is then right or refused, never wrong."""

from dataclasses import replace

import numpy as np
import pytest
from op_cases import BATCH, LENGTH, OTHER, Case, assert_matches, window
from shader_checks import check, compiled

from palmtop.backends.native.platforms import PLATFORMS
from palmtop.backends.settings import Settings
from palmtop.backends.shaders import emit
from palmtop.backends.shaders.kernels.general import CHUNK
from palmtop.errors import InputError
from palmtop.exporting.library import build_library
from palmtop.exporting.local import run_here
from palmtop.graph import FLOAT32, INT64, constant, interpret, ops

pytestmark = pytest.mark.slow

REFUSAL = "a layer needs a long loop, which its driver would end early. Use smaller ones"


@pytest.mark.parametrize("size", [(LENGTH, OTHER), (2160, 3840)], ids=["dynamic", "fixed"])
def test_the_mean_of_a_4k_image(backend, size):
    graph = Case().graph(lambda case: [ops.mean(case.input(1, *size, 3), (1, 2))])
    image = np.ones((1, 2160, 3840, 3), np.float32)
    image[0, 1080:] = 3, 2, 1
    np.testing.assert_allclose(compiled(graph, backend).run({"x0": image})["y0"].ravel(), [2, 1.5, 1], rtol=1e-6)


def test_reductions_on_either_side_of_a_chunk(backend):
    def build(case):
        x, whole = case.choice(range(-9, 9), BATCH, LENGTH, 4), case.input(LENGTH, 3, dtype=INT64)
        return [
            *(ops.Reduce(ops.add, axes)(x) for axes in [(1,), (0, 1, 2)]),
            ops.Reduce(ops.add, (0,))(whole),
            ops.Reduce(ops.minimum, (0,))(case.input(LENGTH, dtype=np.int8)),
            ops.LogSoftmax(1)(case.input(BATCH, LENGTH)),
        ]

    lengths = [(2, CHUNK), (1, CHUNK + 1), (0, 2 * CHUNK), (3, 3 * CHUNK - 1), (2, 5)]
    check(build, backend, sizes=[(batch, length, 1) for batch, length in lengths])


def deep_product(case):
    return [ops.matmul(case.choice([0, 1], 3, LENGTH), case.choice([0, 1], LENGTH, 4))]


def running_sum(case):
    return [ops.CumSum(0)(case.choice([0, 1], LENGTH))]


def attention(case):
    keys = case.input(1, 1, LENGTH, 16)
    return [ops.Attention(0.25)(case.input(1, 1, 2, 16), keys, keys)]


def wide_pool(case):
    x = case.choice([0, 1], 1, 300, LENGTH, 1)
    return [ops.Pool(ops.add, window(x, (300, 2, 1, 1, 2), (260, 30, 1, 7, 259)))(x)]


def wide_convolution(case):
    x = case.choice([0, 1], 1, 300, 300, 1)
    op = ops.Conv(window=window(x, (300, 1, 1, 0, 0)))
    return [op(x, constant(np.ones((2, 300, 300, 1)), FLOAT32), constant([0, 1], FLOAT32))]


@pytest.mark.parametrize(
    ("build", "right", "doubtful"),
    [
        (deep_product, [260_000], [262_136, 262_144, 300_000]),
        (running_sum, [1920 * 1080], [2_096_000, 2_200_000]),
        (attention, [40_000], [47_000, 50_000, 70_000]),
        (wide_pool, [300], []),
        (wide_convolution, [], [1]),
    ],
)
def test_a_long_loop_is_right_or_refused(backend, build, right, doubtful):
    case = Case()
    graph = case.graph(build)
    model = compiled(graph, backend)
    for length in *doubtful, *right:
        inputs = case.inputs((1, length, 1))
        try:
            output = model.run(inputs)["y0"]
        except InputError as error:
            assert REFUSAL in str(error) and length in doubtful and "llvmpipe" in str(error)
        else:
            assert_matches(output, interpret(graph, inputs)["y0"], where=f"at {length}")


def test_an_exported_library_refuses_too(opencl, tmp_path, monkeypatch):
    """PoCL has no such limit, so the loops are written with one."""
    language = emit.LANGUAGES["opencl"]
    templates = {**language.templates, "for": "for (int {0} = {1}; {0} < min({2}, 65535); {0} += {3})"}
    monkeypatch.setitem(emit.LANGUAGES, "opencl", replace(language, templates=templates))
    case = Case()
    library = build_library(case.graph(deep_product), Settings("opencl", threads=0), PLATFORMS["linux-x64"], tmp_path)
    short = case.inputs((1, 1000, 1))
    np.testing.assert_array_equal(run_here(library, [short]).outputs[0]["y0"], short["x0"] @ short["x1"])
    with pytest.raises(InputError, match=REFUSAL):
        run_here(library, [case.inputs((1, 300_000, 1))])
