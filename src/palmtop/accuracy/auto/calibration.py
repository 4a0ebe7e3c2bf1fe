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
    """Each input counts the same, however many rows it has, as it does in the gate.

    Darker, brighter and blurred copies of photographs count too, so that the choice holds for those.
    """
    moments: dict[Node, list[Array]] = {layer: [] for layer in layers if isinstance(layer.op, ops.WeightedLayer)}
    if not moments:
        return {}
    names = {x: str(number) for number, x in enumerate(dict.fromkeys(layer.inputs[0] for layer in moments))}
    with compile_graph(replace(graph, outputs={name: x for x, name in names.items()}), settings) as model:
        for feed in [*evenly_spaced(feeds, MAX_INPUTS), *vary_photographs(feeds)]:
            values, sizes = model.run(feed), sizes_of(model.signature, feed)
            for layer, found in moments.items():
                x = values[names[layer.inputs[0]]]
                if dims.evaluate(layer.size, sizes) and np.isfinite(both := _moments(layer, x, sizes)).all():
                    found.append(both)
    return {layer: _pooled(np.array(found, np.float64)) for layer, found in moments.items() if found}


def _moments(layer: Node, x: Array, sizes: Sizes) -> Array:
    """The mean and variance of what each place in a row of weights is multiplied by. Padding counts."""
    taps = layer.op.window.tap_arrays(x, sizes, layer.op.padding) if isinstance(layer.op, ops.Conv) else [x]
    parts = []
    with np.errstate(all="ignore"):
        for tap in taps:
            rows = tap.reshape(-1, dims.fixed(layer.inputs[1].shape[-1]))
            rest = rows - (mean := rows.mean(0))
            parts.append([mean, np.einsum("rk,rk->k", rest, rest) / len(rows)])
    return np.concatenate(parts, axis=1)


def _pooled(moments: Array) -> ops.Calibration:
    means, variances = moments.swapaxes(0, 1)
    return ops.Calibration(means.mean(0).astype(np.float32), np.sqrt(variances.mean(0) + means.var(0), dtype="f4"))
