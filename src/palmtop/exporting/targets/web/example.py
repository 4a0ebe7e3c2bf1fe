"""An export's built-in check: inputs that take a few kilobytes whatever their shapes, and a sample of their answers."""

from contextlib import suppress
from typing import Any

import numpy as np

from palmtop import hardware
from palmtop.backends.compilation import compile_graph
from palmtop.backends.settings import Settings
from palmtop.errors import UnsupportedError
from palmtop.exporting.targets import ExportRequest
from palmtop.graph import Array, Graph
from palmtop.passes.precision import set_precisions

PERIOD = 1021
"""A larger input repeats its first values. A prime, so that no two rows or channels are alike."""
MAX_PLACES = 256

MIN_TOLERANCE, MARGIN = 0.3, 2.5
"""Below fp32, a backend's error may be this share of the output, or so many times the CPU backend's own error.

A broken driver gives 1 or more.
"""


def in_fp32(graph: Graph) -> Graph:
    return set_precisions(graph, lambda product: "fp32")


def is_whole(request: ExportRequest) -> bool:
    """Whether the inputs are the request's own."""
    return all(array.size <= PERIOD for array in request.example.values())


def make_example(request: ExportRequest) -> dict[str, Any]:
    """For `runtime/choice.js`."""
    patterns = {name: np.nan_to_num(array.reshape(-1)[:PERIOD]) for name, array in request.example.items()}
    feed = {name: np.resize(patterns[name], array.shape) for name, array in request.example.items()}
    outputs = rounded = _run(in_fp32(request.graph), "fp32", feed)
    if request.settings.precision != "fp32":
        with suppress(UnsupportedError):  # This processor may lack the precision.
            rounded = _run(request.graph, request.settings.precision, feed)
    floats = {name: array for name, array in outputs.items() if array.dtype.kind == "f"}  # Rounding can tip an argmax.
    return {
        "inputs": [
            {"name": name, "type": array.dtype.name, "shape": array.shape, "values": _spell(patterns[name])}
            for name, array in feed.items()
        ],
        "outputs": [
            {"name": name, **_sample(x.ravel(), rounded[name].ravel())} for name, x in (floats or outputs).items()
        ],
    }


def _run(graph: Graph, precision: str, feed: dict[str, Array]) -> dict[str, Array]:
    with compile_graph(graph, Settings("cpu", precision, hardware.default_threads(), no_optimize=True)) as model:
        return model.run(feed)


def _sample(values: Array, rounded: Array) -> dict[str, Any]:
    finite = np.flatnonzero(np.isfinite(values) & np.isfinite(rounded))
    places = np.sort(np.random.default_rng(0).choice(finite, min(MAX_PLACES, finite.size), replace=False))
    exact = values[places].astype(np.float64)
    error = float(np.linalg.norm(rounded[places] - exact) / (np.linalg.norm(exact) + 1e-4))
    return {
        "places": places.tolist(),
        "values": _spell(values[places]),
        "tolerance": max(MIN_TOLERANCE, MARGIN * error),
    }


def _spell(values: Array) -> list[Any]:
    """Floats in the fewest digits that give them back."""
    return [float(str(value)) for value in values] if values.dtype.kind == "f" else list(values.tolist())
