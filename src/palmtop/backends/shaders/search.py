"""Finds the tiles that suit an adapter, by timing candidates on one layer of each height. The result is cached."""

from contextlib import suppress
from functools import cache as once
from time import perf_counter

import numpy as np

from palmtop.backends import cache
from palmtop.backends.settings import Settings
from palmtop.backends.shaders.compiler import compile_graph
from palmtop.backends.shaders.hosts import Adapter
from palmtop.backends.shaders.runtime import ShaderExecutable
from palmtop.backends.shaders.target import ShaderTile, ShaderTiles
from palmtop.errors import DeviceError
from palmtop.graph import FLOAT32, Graph, Input, constant, ops

LAYERS = {"single": (1, 1024), "short": (128, 768), "tall": (3136, 128)}
"""The rows and width of the layers that are timed: a classifier, BERT on a sentence, and an early image layer."""
CANDIDATES = {
    "single": [ShaderTile(1, 1, 16, 1, 16), ShaderTile(1, 1, 32, 1)],
    "short": [
        ShaderTile(4, 2, 8, 8),
        ShaderTile(4, 2, 8, 4, 2),
        ShaderTile(8, 1, 32, 2),
        ShaderTile(2, 2, 8, 16),
        ShaderTile(4, 4, 1, 32),
        ShaderTile(2, 8, 1, 32),
    ],
    "tall": [
        ShaderTile(4, 1, 8, 8),
        ShaderTile(8, 1, 16, 8),
        ShaderTile(8, 2, 8, 8),
        ShaderTile(2, 4, 1, 64),
        ShaderTile(4, 4, 1, 32),
        ShaderTile(2, 8, 1, 32),
    ],
}
"""Tried besides the defaults. With one tile across, a wave's threads read the same weights, often in one load."""
SAMPLES = 3
MIN_SECONDS = 0.004  # for one sample, so that submitting and reading back count for little
MAX_REPEATS = 24


@once
def best_tiles(adapter: Adapter) -> ShaderTiles:
    path = cache.entry_path("tiles", adapter.title, adapter.driver)
    entry = cache.fetch(path)
    if not entry:
        entry = cache.store(path, cache.Build({height: _best(adapter, height) for height in LAYERS}, {}), {})
    return ShaderTiles(**{height: ShaderTile(*tile) for height, tile in entry.manifest.items()})


def _best(adapter: Adapter, height: str) -> ShaderTile:
    default: ShaderTile = getattr(ShaderTiles(), height)
    repeats = min(int(MIN_SECONDS / _seconds(adapter, height, default, 1) * 4) + 1, MAX_REPEATS)
    times = {default: _seconds(adapter, height, default, repeats)}
    for tile in CANDIDATES[height]:
        with suppress(DeviceError):  # a phone's driver refuses a workgroup whose registers it cannot hold
            times[tile] = _seconds(adapter, height, tile, repeats)
    return min(times, key=times.__getitem__)


def _seconds(adapter: Adapter, height: str, tile: ShaderTile, repeats: int) -> float:
    """Time a model that applies one layer `repeats` times. Only one row is uploaded and one read back."""
    rows, width = LAYERS[height]
    weight = constant(np.random.default_rng(0).standard_normal((width, width), np.float32) / width**0.5)
    bias = constant([0] * width, FLOAT32)
    row = Input("row", FLOAT32, (width,))()
    x = ops.add(ops.Broadcast((rows, width))(row), 1)
    for _ in range(repeats):
        x = ops.Linear()(x, weight, bias)
    graph = Graph((row,), {"y": ops.Slice(0, 0, 1)(x)})
    build = compile_graph(graph, Settings(), adapter.target._replace(tiles=ShaderTiles(tile, tile, tile)))
    executable = ShaderExecutable(cache.store(None, build, {}), adapter)
    times = []
    for _ in range(1 + SAMPLES):
        start = perf_counter()
        executable.run([np.ones(width, np.float32)], [])
        times.append(perf_counter() - start)
    return min(times)
