"""Compares a layer in a lower precision with the product of its dequantised weights, however a backend stores them.

Those weights are recovered by least squares from a run on many rows. They must be a fair rounding of the model's, and
at every size the results must be their product, but for what the backend loses in rounding activations.
"""

import numpy as np
from op_cases import BATCH, HALVING_3, LENGTH, OTHER, SAME_3, Case

from palmtop.graph import Graph, constant, interpret

WEIGHT_ERROR = {"fp16": 0.0004, "bf16": 0.0025, "int8": 0.01, "int4": 0.13}
"""As a share of the product. One channel may have `WORST_CHANNEL` times as much."""
WORST_CHANNEL = 1.5
GAIN_ERROR = {"fp16": 0.0003, "bf16": 0.001, "int8": 0.002, "int4": 0.012}
ACTIVATION_ERROR = {"fp32": 0.00002, "fp16": 0.003, "bf16": 0.004, "int8": 0.013}
"""By the type that activations are multiplied in."""
SIZES = [(2, 400, 3), (1, 1, 1), (1, 3, 2), (2, 19, 5)]
"""The first has several rows for each weight of a channel."""


def lone_layers(case):
    """Each reads values that no lower precision has touched. No backend takes them for too small to round."""
    image = case.input(BATCH, OTHER, LENGTH, 12)
    return [
        case.linear(case.input(BATCH, LENGTH, 33), 147),
        case.linear(case.input(BATCH, LENGTH, 200), 70),
        case.linear(case.norm(case.input(BATCH, LENGTH, 128)), 48),
        case.conv(image, 40, HALVING_3),
        case.conv(image, 80, SAME_3, groups=2),
    ]


def on_the_cpu(precision):
    """The type that the CPU's kernels multiply activations in, at worst."""
    return "int8" if precision == "int4" else precision


def one_by_one(compile_graph):
    """A `run` for `check_rounded_layers`, from a function that gives a model."""

    def run(graph, feeds):
        with compile_graph(graph) as model:
            return [model.run(feed) for feed in feeds]

    return run


def check_rounded_layers(run, precision, activations, build=lone_layers, sizes=SIZES):
    """`run(graph, feeds)` gives the outputs for each feed."""
    case = Case()
    graph = case.graph(build)
    feeds = [case.inputs(each) for each in sizes]
    assert_rounded_products(graph, feeds, run(graph, feeds), precision, activations)


def assert_rounded_products(graph, feeds, results, precision, activations):
    for name, layer in graph.outputs.items():
        where = f"{layer} ({name}) in {precision}"
        weight, bias = (x.load().astype(np.float64) for x in layer.inputs[1:3])
        rows = [_rows(graph, layer, feed) for feed in feeds]
        groups, _, depth = rows[0].shape
        assert rows[0].shape[1] >= 2.5 * depth, "too few rows to recover the weights from"
        products = [
            (outputs[name] - bias).reshape(-1, groups, len(bias) // groups).swapaxes(0, 1) for outputs in results
        ]
        dequantised = np.stack([np.linalg.lstsq(x, y)[0] for x, y in zip(rows[0], products[0], strict=True)])

        centred = rows[0] - rows[0].mean(1, keepdims=True)  # or a norm's shift would count the same error in every row
        exact, rounded = centred @ weight.reshape(groups, -1, depth).swapaxes(1, 2), centred @ dequantised
        gain = np.vdot(rounded, exact) / np.vdot(exact, exact)
        assert abs(gain - 1) <= GAIN_ERROR[precision], f"{where} has a gain of {gain:.4f}"
        errors = np.linalg.norm(rounded - exact, axis=1) / np.linalg.norm(exact, axis=1)
        limit = WEIGHT_ERROR[precision] + ACTIVATION_ERROR[activations] / 3  # which blurs the recovered weights
        assert errors.mean() <= limit, f"{where}: the weights are off by {errors.mean():.5f}"
        assert errors.max() <= WORST_CHANNEL * limit, f"{where}: a channel is off by {errors.max():.5f}"
        for x, product in zip(rows, products, strict=True):
            error = np.linalg.norm(product - x @ dequantised) / np.linalg.norm(product)
            assert error <= ACTIVATION_ERROR[activations], f"{where}: {x.shape[1]} rows off by {error:.5f}"


def _rows(graph, layer, feed):
    """What each place of the result multiplies the weights by, as [group, place, depth]."""
    x, weight, _ = layer.inputs
    groups, depth = getattr(layer.op, "groups", 1), weight.size // weight.shape[0]
    picks = np.tile(np.eye(depth, dtype=np.float32), (groups, 1)).reshape(-1, *weight.shape[1:])
    picker = layer.op(x, constant(picks), constant(np.zeros(len(picks), np.float32)))
    rows = interpret(Graph(graph.inputs, {"rows": picker}), feed)["rows"]
    return rows.reshape(-1, groups, depth).swapaxes(0, 1).astype(np.float64)
