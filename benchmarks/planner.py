"""Compare the cache planner's tiling with the best that a search finds, and with no blocking or prefetch.

Each shape is timed as a few layers of that shape in a row, each with its own weights, on one thread.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from palmtop import hardware
from palmtop.backends import cache
from palmtop.backends.cpu.compiler import compile_graph
from palmtop.backends.cpu.formats import FORMATS, Format
from palmtop.backends.cpu.host import host_isa
from palmtop.backends.cpu.kernels.microkernel import RegisterTile, Tiling
from palmtop.backends.cpu.planner import MAX_TILE_ROWS, Planner
from palmtop.backends.cpu.runtime.executable import CpuExecutable
from palmtop.backends.settings import Settings
from palmtop.graph import FLOAT32, Dim, Graph, Input, constant, ops

SHAPES = [  # precision, rows, depth, columns
    ("fp32", 128, 768, 3072),
    ("fp32", 384, 3072, 768),
    ("fp32", 16, 1024, 1024),
    ("fp32", 3136, 64, 256),
    ("fp32", 784, 512, 128),
    ("fp32", 49, 2048, 512),
    ("fp32", 1000, 1000, 1000),
    ("int8", 128, 3072, 768),
    ("int8", 512, 384, 1536),
    ("int8", 24, 1024, 4096),
]
LAYERS = 4
FINALISTS = 3


@dataclass(frozen=True)
class Forced(Planner):
    tiling: Tiling

    def tile(self, form: Format, columns: Dim) -> RegisterTile:
        return self.tiling.tile

    def product_tiling(self, tile: RegisterTile, columns: Dim, steps: Dim) -> Tiling:
        return self.tiling


def candidates(planned: Tiling, rows: int, steps: int) -> Iterator[Tiling]:
    free = planned.tile.isa.registers - 1 - planned.tile.dot.temporaries
    tiles = [replace(planned.tile, rows=min(free // n - 1, MAX_TILE_ROWS), vectors=n) for n in (3, 4)]
    heights, depths = (
        {min(size, whole) for size in sizes}
        for sizes, whole in (((24, 96, 240, 4096), rows), ((128, 512, 4096), steps))
    )
    for tile, height, depth, streams in itertools.product(tiles, heights, depths, (True, False)):
        yield Tiling(tile, height + -height % tile.rows, depth + -depth % 16, streams)


def runner(precision: str, rows: int, depth: int, columns: int, planner: Planner) -> Callable[[], object]:
    random = np.random.default_rng(0)
    x, weight = Input("x", FLOAT32, (rows, depth))(), constant(random.random((columns, depth), np.float32))
    total = ops.Linear()(x, weight, constant(np.zeros(columns, np.float32)))
    for number in range(1, LAYERS):
        total = ops.add(ops.Linear()(x, weight, constant(np.full(columns, number, np.float32))), total)
    graph = Graph((x,), {"y": ops.Slice(0, 0, 1)(total)})
    executable = CpuExecutable(cache.store(None, compile_graph(graph, Settings(precision=precision), planner), {}), 1)
    values = np.empty(rows * depth + 16, np.float32)
    values = values[-values.ctypes.data // 4 % 16 :][: rows * depth]  # aligned, as a model's own tensors are
    values[:] = 1
    return lambda: executable.run([values], [])


def milliseconds(run: Callable[[], object], seconds: float = 0.03) -> float:
    samples: list[float] = []
    while len(samples) < 3 or sum(samples) < seconds:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[1:]) * 1e3 / LAYERS


def describe(tiling: Tiling) -> str:
    tile = tiling.tile
    prefetch = ", prefetch" * tiling.streams_weights
    return f"{tile.rows}x{tile.columns}, {tiling.block_rows} rows, {tiling.block_steps} steps{prefetch}"


def compare(precision: str, rows: int, depth: int, columns: int) -> str:
    planner = Planner(host_isa(), hardware.host().caches)
    tile = planner.tile(FORMATS[precision], columns)
    steps = depth // tile.dot.values_per_word
    planned, unblocked = (
        planner.product_tiling(tile, columns, steps),
        Tiling(tile, rows + -rows % tile.rows, steps, False),
    )

    def prepare(tiling: Tiling) -> Callable[[], object]:
        return runner(precision, rows, depth, columns, Forced(planner.isa, planner.caches, tiling))

    # The best of many noisy timings flatters, so the finalists are timed afresh, in turns with the planner's choice.
    finalists = sorted(candidates(planned, rows, steps), key=lambda tiling: milliseconds(prepare(tiling)))[:FINALISTS]
    runs = {tiling: prepare(tiling) for tiling in (planned, unblocked, *finalists)}
    rounds = [[milliseconds(run) for run in runs.values()] for _ in range(9)]
    times = dict(zip(runs, np.median(rounds, axis=0), strict=True))
    best = min(times, key=times.__getitem__)
    return (
        f"| {precision} {rows}x{depth}x{columns} | {times[planned]:.3f} | {times[planned] / times[best] - 1:.1%} "
        f"| {times[unblocked] / times[planned]:.2f}x | {describe(planned)} | {describe(best)} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.planner", description=__doc__)
    parser.add_argument("shapes", nargs="*", type=int, help=f"numbers from 0 to {len(SHAPES) - 1} (default: all)")
    numbers = parser.parse_args().shapes or range(len(SHAPES))
    print("| Rows x depth x columns | ms | Behind the best | Gain over unblocked | Planned | Best found |")
    print("| --- " * 6 + "|")
    for number in numbers:
        print(compare(*SHAPES[number]), flush=True)


if __name__ == "__main__":
    main()
