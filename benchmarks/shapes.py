"""Small ONNX graphs of awkward shapes, beside ONNX Runtime in fp32. `python -m benchmarks.shapes [PATTERN ...]`"""

import argparse
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import onnx

from benchmarks.architectures import difference, interleaved_seconds, load_onnxruntime, load_palmtop

Shapes = Mapping[str, tuple[int, ...]]
ATTENTION = "turned = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, turned) p = Softmax(s) y = MatMul(p, v)"


class Case(NamedTuple):
    name: str
    nodes: str  # in ONNX's own syntax, ending in y
    inputs: Shapes
    weights: Shapes = MappingProxyType({})


def dense(rows: int, *widths: int, name: str = "") -> Case:
    layers = dict(enumerate(pairwise(widths)))
    nodes = " ".join(f"m{i} = MatMul(x{i}, w{i}) x{i + 1} = Sigmoid(m{i})" for i in layers)
    name = name or f"dense {rows}x{'-'.join(map(str, widths))}"
    weights = {f"w{i}": shape for i, shape in layers.items()}
    return Case(name, f"{nodes} y = Identity(x{len(layers)})", {"x0": (rows, widths[0])}, weights)


def cases() -> Iterator[Case]:
    yield from (dense(rows, 301, 777, 333, 10) for rows in (1, 37))
    yield dense(4096, 17, 33, 65, 3)
    yield dense(8, 100000, 8)
    yield dense(8, *[32] * 2501, name="dense, 5,000 nodes")
    for rows in 1, 32:
        inputs = {"x": (rows, 384), "table": (20000, 384)}
        yield Case(f"search {rows}x384 in 20000", "turned = Transpose(table) y = MatMul(x, turned)", inputs)
    for batch, rows, depth, columns in (64, 1, 300, 300), (64, 300, 300, 1), (96, 49, 33, 49), (5000, 3, 3, 3):
        inputs = {"x": (batch, rows, depth), "z": (batch, depth, columns)}
        yield Case(f"matmul {batch} of {rows}x{depth}x{columns}", "y = MatMul(x, z)", inputs)
    for heads, queries, keys, width in (12, 1, 512, 64), (5, 77, 77, 40), (8, 4096, 77, 40), (1, 2048, 2048, 24):
        inputs = {"q": (1, heads, queries, width)} | dict.fromkeys("kv", (1, heads, keys, width))
        yield Case(f"attention {heads} of {queries}x{keys}x{width}", ATTENTION, inputs)
    for op, rows, width in ("Softmax", 4, 50257), ("Softmax", 100000, 2), ("LogSoftmax", 32, 5000):
        yield Case(f"{op} {rows}x{width}", f"y = {op}(x)", {"x": (rows, width)})
    yield Case("LayerNorm 3000x77", "y = LayerNormalization(x, g, b)", {"x": (3000, 77)}, dict.fromkeys("gb", (77,)))
    yield Case("ReduceMax 100000x3", "y = ReduceMax<axes=[1]>(x)", {"x": (100000, 3)})
    yield Case("to planes 513x513x3", "y = Transpose<perm=[0,3,1,2]>(x)", {"x": (1, 513, 513, 3)})


def save(case: Case, path: Path, random: np.random.Generator) -> None:
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in case.inputs.items())
    header = '<ir_version: 8, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(f"{header} shapes ({inputs}) => (float[] y) {{ {case.nodes} }}")
    for name, shape in case.weights.items():
        values = random.standard_normal(shape, np.float32) * shape[0] ** -0.5
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.shapes", description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], metavar="PATTERN", help="such as 'attention*'")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="turns for each engine (default: 3)")
    arguments, random = parser.parse_args(), np.random.default_rng(0)
    print(f"{'':34}{'threads':>8}{'difference':>12}{'palmtop µs':>12}{'ONNX Runtime µs':>17}{'speed-up':>10}")
    with TemporaryDirectory() as folder:
        for number, case in enumerate(cases()):
            if any(fnmatch(case.name, pattern) for pattern in arguments.names):
                save(case, path := Path(folder, f"{number}.onnx"), random)
                inputs = {name: random.standard_normal(shape, np.float32) for name, shape in case.inputs.items()}
                for threads in 1, 2:
                    runs = [load(path, inputs, threads) for load in (load_palmtop, load_onnxruntime)]
                    line = f"{case.name:34}{threads:8}{difference(*(run() for run in runs)):12.1e}"
                    ours, theirs = interleaved_seconds(runs, arguments.rounds)
                    print(f"{line}{ours * 1e6:12.1f}{theirs * 1e6:17.1f}{theirs / ours:9.2f}x", flush=True)


if __name__ == "__main__":
    main()
