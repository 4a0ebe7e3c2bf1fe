"""Finds the tiles that suit an adapter, by timing a few on one layer of each height. The result is cached."""

from contextlib import suppress
from functools import cache as once
from time import perf_counter

import numpy as np

from palmtop.backends import cache
from palmtop.backends.settings import Settings
from palmtop.backends.shaders.compiler import compile_graph
from palmtop.backends.shaders.hosts import Adapter
from palmtop.backends.shaders.runtime import ShaderExecutable
from palmtop.backends.shaders.target import Tile, Tiles
from palmtop.errors import DeviceError
from palmtop.graph import FLOAT32, Graph, Input, constant, ops

LAYERS = {"single": (1, 1024), "short": (128, 768), "tall": (3136, 128)}
"""Rows and width: those of a classifier, of BERT on a sentence, and of an early layer of an image model."""
CANDIDATES = {
    "single": [Tile(1, 1, 16, 1, 16), Tile(1, 1, 32, 1)],
    "short": [
        Tile(4, 2, 8, 8),
        Tile(4, 2, 8, 4, 2),
        Tile(8, 1, 32, 2),
        Tile(2, 2, 8, 16),
        Tile(4, 4, 1, 32),
        Tile(2, 8, 1, 32),
    ],
    "tall": [
        Tile(4, 1, 8, 8),
        Tile(8, 1, 16, 8),
        Tile(8, 2, 8, 8),
        Tile(2, 4, 1, 64),
        Tile(4, 4, 1, 32),
        Tile(2, 8, 1, 32),
    ],
}
"""Besides the defaults. With one tile across, a wave reads the same weights, which many GPUs then load only once."""
TRIES = 3
LONG_ENOUGH = 0.004  # seconds, for submitting and reading back to count for little
MAX_REPEATS = 24


@once
def best_tiles(adapter: Adapter) -> Tiles:
    path = cache.entry_path("tiles", adapter.title, adapter.driver)
    if not (entry := cache.fetch(path)):
        entry = cache.store(path, cache.Build({height: _best(adapter, height) for height in LAYERS}, {}), {})
    return Tiles(**{height: Tile(*tile) for height, tile in entry.manifest.items()})


def _best(adapter: Adapter, height: str) -> Tile:
    default: Tile = getattr(Tiles(), height)
    repeats = min(int(LONG_ENOUGH / _seconds(adapter, height, default, 1) * 4) + 1, MAX_REPEATS)
    times = {default: _seconds(adapter, height, default, repeats)}
    for tile in CANDIDATES[height]:
        with suppress(DeviceError):  # a phone's driver refuses a workgroup whose registers it cannot hold
            times[tile] = _seconds(adapter, height, tile, repeats)
    return min(times, key=times.__getitem__)


def _seconds(adapter: Adapter, height: str, tile: Tile, repeats: int) -> float:
    """Of the layer applied so many times over. One row is read back."""
    (rows, width), random = LAYERS[height], np.random.default_rng(0)
    weight, bias = (
        constant(random.standard_normal((width, width), np.float32) / width**0.5),
        constant([0] * width, FLOAT32),
    )
    row = Input("row", FLOAT32, (width,))()
    x = ops.add(ops.Broadcast((rows, width))(row), 1)
    for _ in range(repeats):
        x = ops.Linear()(x, weight, bias)
    graph = Graph((row,), {"y": ops.Slice(0, 0, 1)(x)})
    build = compile_graph(graph, Settings(), adapter.target._replace(tiles=Tiles(tile, tile, tile)))
    executable, times = ShaderExecutable(cache.store(None, build, {}), adapter), []
    for _ in range(1 + TRIES):
        start = perf_counter()
        executable.run([np.ones(width, np.float32)], [])
        times.append(perf_counter() - start)
    return min(times)
