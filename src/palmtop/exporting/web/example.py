"""An export's built-in check: inputs that take a few kilobytes whatever their shapes, and a sample of their answers."""

from typing import Any

import numpy as np

from palmtop import hardware
from palmtop.backends import Settings, compile_graph
from palmtop.exporting.target import Request
from palmtop.graph import Array, Graph
from palmtop.passes.precision import set_precisions

PERIOD = 1021
"""A larger input repeats its first values. A prime, so that no two rows or channels are alike."""
MOST_PLACES = 256

TOLERANCES = {"fp32": 0.05, "fp16": 0.1, "bf16": 0.2, "int8": 0.4, "auto": 0.4, "int4": 0.7}
"""The length of the error over that of the output. They tell a broken driver, which gives 1 or more, from rounding."""


def in_fp32(graph: Graph) -> Graph:
    return set_precisions(graph, lambda product: "fp32")


def is_whole(request: Request) -> bool:
    """Whether the inputs are the request's own."""
    return all(array.size <= PERIOD for array in request.example.values())


def make_example(request: Request) -> dict[str, Any]:
    """For `runtime/choice.js`."""
    patterns = {name: np.nan_to_num(array.reshape(-1)[:PERIOD]) for name, array in request.example.items()}
    feed = {name: np.resize(patterns[name], array.shape) for name, array in request.example.items()}
    settings = Settings(threads=hardware.default_threads(), no_optimize=True)
    with compile_graph(in_fp32(request.graph), settings) as model:
        outputs = model.run(feed)
    floats = {name: array for name, array in outputs.items() if array.dtype.kind == "f"}  # Rounding can tip an argmax.
    return {
        "inputs": [
            {"name": name, "type": array.dtype.name, "shape": array.shape, "values": _spell(patterns[name])}
            for name, array in feed.items()
        ],
        "outputs": [{"name": name, **_sample(array.reshape(-1))} for name, array in (floats or outputs).items()],
    }


def _sample(values: Array) -> dict[str, Any]:
    finite = np.flatnonzero(np.isfinite(values))
    places = np.sort(np.random.default_rng(0).choice(finite, min(MOST_PLACES, finite.size), replace=False))
    return {"places": places.tolist(), "values": _spell(values[places])}


def _spell(values: Array) -> list[Any]:
    """Floats in the fewest digits that give them back."""
    return [float(str(value)) for value in values] if values.dtype.kind == "f" else list(values.tolist())
