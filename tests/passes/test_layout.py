import numpy as np
import pytest
from pass_checks import BATCH, LENGTH, given, kinds, optimized, weights

from palmtop.graph import FLOAT32, constant, ops

X = given("x", BATCH, 4, LENGTH, 6)
ZERO = constant(0, FLOAT32)
channels_last, channels_first = ops.Transpose((0, 2, 3, 1)), ops.Transpose((0, 3, 1, 2))


def window(x, kernel_size=3, stride=1, before=1):
    slides = (
        ops.WindowAxis((size + 2 * before - kernel_size) // stride + 1, kernel_size, stride, 1, before)
        for size in x.shape[2:]
    )
    return ops.Window(*slides)


def conv(x, kernel_size=3, stride=1, before=1, groups=1):
    layer = ops.Conv(window=window(x, kernel_size, stride, before), groups=groups)
    return channels_first(
        layer(channels_last(x), ops.mul(weights(4, kernel_size, kernel_size, x.shape[1] // groups), 0.2), weights(4))
    )


def max_pool(x, before=0):
    return channels_first(ops.Pool(ops.maximum, window(x, before=before))(channels_last(x)))


def padded(x, value=ZERO, width=1):
    return ops.pad(ops.pad(x, 2, width, width, value), 3, width, width, value)


def doubled(x):
    batch, channels, height, width = x.shape
    spaced = ops.Reshape((batch, channels, height, 1, width, 1))(x)
    repeated = ops.Broadcast((batch, channels, height, 2, width, 2))(spaced)
    return ops.Reshape((batch, channels, 2 * height, 2 * width))(repeated)


@pytest.mark.parametrize(
    "between",
    [
        lambda x: ops.maximum(ops.add(x, conv(x)), weights(4, 1, 1)),
        lambda x: ops.mul(x, ops.tanh(conv(ops.mean(x, (2, 3)), kernel_size=1, before=0))),
        lambda x: ops.Concat(1)(x, ops.Slice(1, 1, 2)(ops.exp(x))),
        lambda x: ops.Gather(3)(x, constant([5, 0, 2])),
        lambda x: padded(x, constant(2, FLOAT32)),
        ops.Softmax(1),
        doubled,
        max_pool,
    ],
)
def test_an_image_is_converted_once(between):
    graph = optimized(channels_last(conv(between(conv(padded(X), before=1)))))
    assert [node.inputs[0].op.kind for node in graph.nodes if isinstance(node.op, ops.Transpose)] in (
        ["Input"],
        ["Concat"],
    )


def test_a_linear_reads_a_flattened_image_as_it_lies():
    rows = ops.Reshape((BATCH, 60))(conv(given("x", BATCH, 2, 3, 5)))
    assert kinds(optimized(ops.matmul(rows, weights(60, 7)))) == {"Transpose": 1, "Conv": 1, "Reshape": 1, "Linear": 1}


def test_a_stream_that_is_not_transposed_stays_so():
    graph = optimized(ops.add(conv(X), X))
    assert graph.outputs["y0"].op == ops.add


@pytest.mark.parametrize(("kernel_size", "before", "layer"), [(3, 1, "Conv"), (1, 0, "Linear")])
def test_scales_and_shifts_fold_into_the_weights(kernel_size, before, layer):
    mean, gain, shift = (weights(4, 1, 1, seed=seed) for seed in range(3))
    normalised = ops.add(shift, ops.mul(ops.div(ops.sub(conv(X, kernel_size, before=before), mean), 1.5), gain))
    assert kinds(optimized(normalised)) == {"Transpose": 2, layer: 1}


@pytest.mark.parametrize(
    ("after", "kind"),
    [
        (lambda x: ops.sub(weights(4, 1, 1), x), "sub"),
        (lambda x: ops.mul(x, weights(6)), "mul"),
        (lambda x: ops.mul(x, np.inf), "mul"),
        (lambda x: ops.add(ops.mul(x, 2), x), "mul"),
    ],
)
def test_what_cannot_fold_stays(after, kind):
    assert kinds(optimized(after(conv(X))))[kind] == 1


@pytest.mark.parametrize(
    ("node", "folds"),
    [
        (conv(padded(X), stride=2, before=0), True),
        (conv(padded(X, width=2), kernel_size=1, before=0), True),
        (conv(padded(X, constant(1, FLOAT32))), False),
        (max_pool(padded(X, constant(-np.inf, FLOAT32))), True),
        (max_pool(padded(ops.maximum(X, 0))), True),
        (max_pool(padded(ops.maximum(X, 0), width=3)), False),
        (max_pool(padded(X)), False),
    ],
)
def test_padding_folds_where_that_is_exact(node, folds):
    assert ("Concat" not in kinds(optimized(node))) == folds


@pytest.mark.parametrize(
    ("node", "left"),
    [
        (conv(X, kernel_size=1, stride=2, before=0), {"Slice": 2, "Linear": 1}),
        (conv(X, kernel_size=1, before=1), {"Conv": 1}),
        (conv(X, kernel_size=1, before=0, groups=2), {"Conv": 1}),
    ],
)
def test_a_convolution_of_one_tap(node, left):
    assert kinds(optimized(node)) == {"Transpose": 2, **left}


def test_a_window_over_the_whole_image_is_a_reduction():
    everything = ops.Window(ops.WindowAxis(1, 1000), ops.WindowAxis(1, 7, pad_before=1))
    assert kinds(optimized(ops.Pool(ops.add, everything)(channels_last(X))))["Reduce"] == 1
    almost = everything._replace(horizontal=ops.WindowAxis(1, 6, pad_before=1), vertical=ops.WindowAxis(1, 8))
    assert kinds(optimized(ops.Pool(ops.add, almost)(channels_last(X))))["Pool"] == 1
