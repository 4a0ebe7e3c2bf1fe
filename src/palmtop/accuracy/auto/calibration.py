"""Measures what each layer reads on real inputs, so that a backend can round it with less error."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from palmtop.accuracy.auto.variations import vary_photographs
from palmtop.backends.compilation import compile_graph
from palmtop.backends.settings import Settings
from palmtop.graph import Array, Graph, Node, Sizes, dims, ops
from palmtop.inputs import Feed
from palmtop.inputs.sizes import sizes_of
from palmtop.inputs.workload import evenly_spaced

MAX_INPUTS = 64


def calibrate(
    graph: Graph, settings: Settings, layers: Iterable[Node], feeds: Sequence[Feed]
) -> dict[Node, ops.Calibration]:
    """Measure the mean and standard deviation of each weighted layer's input, by running the graph in fp32.

    Each feed has the same weight however many rows it has, as it does in the gate. Darker, brighter and blurred copies
    of photographs are included, so that the calibration holds for those too.
    """
    moments: dict[Node, list[Array]] = {layer: [] for layer in layers if isinstance(layer.op, ops.WeightedLayer)}
    if not moments:
        return {}
    layer_inputs = dict.fromkeys(layer.inputs[0] for layer in moments)
    names = {node: str(number) for number, node in enumerate(layer_inputs)}
    with compile_graph(replace(graph, outputs={name: node for node, name in names.items()}), settings) as model:
        for feed in [*evenly_spaced(feeds, MAX_INPUTS), *vary_photographs(feeds)]:
            values = model.run(feed)
            sizes = sizes_of(model.signature, feed)
            for layer, found in moments.items():
                if not dims.evaluate(layer.size, sizes):
                    continue
                measured = _moments(layer, values[names[layer.inputs[0]]], sizes)
                if np.isfinite(measured).all():
                    found.append(measured)
    return {layer: _pooled(np.array(found, np.float64)) for layer, found in moments.items() if found}


def _moments(layer: Node, x: Array, sizes: Sizes) -> Array:
    """The mean and variance of the values that each position in a row of weights multiplies, padding included."""
    taps = layer.op.window.tap_arrays(x, sizes, layer.op.padding) if isinstance(layer.op, ops.Conv) else [x]
    parts = []
    with np.errstate(all="ignore"):
        for tap in taps:
            rows = tap.reshape(-1, dims.fixed(layer.inputs[1].shape[-1]))
            mean = rows.mean(0)
            centred = rows - mean
            parts.append([mean, np.einsum("rk,rk->k", centred, centred) / len(rows)])
    return np.concatenate(parts, axis=1)


def _pooled(moments: Array) -> ops.Calibration:
    """Combine the means and variances of several feeds. The variance between their means adds to the total."""
    means, variances = moments.swapaxes(0, 1)
    return ops.Calibration(means.mean(0).astype(np.float32), np.sqrt(variances.mean(0) + means.var(0), dtype="f4"))
