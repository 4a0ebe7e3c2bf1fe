"""The data for a web export's built-in check: inputs that take a few kilobytes, and a sample of their outputs."""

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
"""A larger input repeats this many values. It is prime, so that no two rows or channels are alike."""
MAX_SAMPLES = 256

MIN_TOLERANCE = 0.3
MARGIN = 2.5
"""Below fp32, a backend's relative error may reach `MIN_TOLERANCE`, or `MARGIN` times the CPU backend's error.

A broken driver gives an error of 1 or more.
"""


def in_fp32(graph: Graph) -> Graph:
    return set_precisions(graph, lambda product: "fp32")


def is_whole(request: ExportRequest) -> bool:
    """Whether the example's inputs are stored in full, and not as a repeating pattern."""
    return all(array.size <= PERIOD for array in request.example.values())


def make_example(request: ExportRequest) -> dict[str, Any]:
    """The contents of `example.json`, which `runtime/choice.js` reads."""
    patterns = {name: np.nan_to_num(array.reshape(-1)[:PERIOD]) for name, array in request.example.items()}
    feed = {name: np.resize(patterns[name], array.shape) for name, array in request.example.items()}
    outputs = rounded = _run(in_fp32(request.graph), "fp32", feed)
    if request.settings.precision != "fp32":
        with suppress(UnsupportedError):  # This processor may lack the precision.
            rounded = _run(request.graph, request.settings.precision, feed)
    floats = {name: array for name, array in outputs.items() if array.dtype.kind == "f"}  # Rounding can tip an argmax.
    return {
        "inputs": [
            {"name": name, "type": array.dtype.name, "shape": array.shape, "values": _json_values(patterns[name])}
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
    """Some values of an fp32 output, with a tolerance that follows from their error in `rounded`, the same output at
    the export's precision.
    """
    finite = np.flatnonzero(np.isfinite(values) & np.isfinite(rounded))
    positions = np.sort(np.random.default_rng(0).choice(finite, min(MAX_SAMPLES, finite.size), replace=False))
    exact = values[positions].astype(np.float64)
    error = float(np.linalg.norm(rounded[positions] - exact) / (np.linalg.norm(exact) + 1e-4))
    return {
        "positions": positions.tolist(),
        "values": _json_values(values[positions]),
        "tolerance": max(MIN_TOLERANCE, MARGIN * error),
    }


def _json_values(values: Array) -> list[Any]:
    """The values as a list. Each float has the fewest digits that round-trip in its own type."""
    return [float(str(value)) for value in values] if values.dtype.kind == "f" else list(values.tolist())
