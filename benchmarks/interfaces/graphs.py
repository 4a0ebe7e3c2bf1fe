"""ONNX models that are made up: one that does almost nothing, and three of any number of nodes."""

import random
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node

WIDTH = 32


def trivial(_: int) -> onnx.ModelProto:
    return _model([make_node("Relu", ["x"], ["y"])], [])


def deep(nodes: int) -> onnx.ModelProto:
    return _chain([WIDTH] * (nodes // 2 + 1))


def varied(nodes: int) -> onnx.ModelProto:
    """A chain in which no two layers have one shape, so none shares its kernel."""
    choose, widths, used = random.Random(0), [WIDTH], set[tuple[int, int]]()
    while len(used) < nodes // 2:
        shape = widths[-1], choose.randrange(8, 8 + max(128, round(nodes**0.5)))
        if shape not in used:
            used.add(shape)
            widths.append(shape[1])
    return _chain(widths)


def wide(nodes: int) -> onnx.ModelProto:
    """Layers that all read the input, so every result is alive until the end."""
    count = nodes // 2
    layers = [node for number in range(count) for node in _layer(number, "x", f"y{number}")]
    joined = make_node("Concat", [f"y{number}" for number in range(count)], ["y"], axis=1)
    return _model([*layers, joined], [(WIDTH, WIDTH)] * count)


def write(target: Path, make: Callable[[int], onnx.ModelProto], nodes: int) -> None:
    onnx.save(make(nodes), target)


def _chain(widths: Sequence[int]) -> onnx.ModelProto:
    names = ["x", *(f"y{number}" for number in range(len(widths) - 2)), "y"]
    layers = [node for number, ends in enumerate(pairwise(names)) for node in _layer(number, *ends)]
    return _model(layers, list(pairwise(widths)))


def _layer(number: int, source: str, result: str) -> list[onnx.NodeProto]:
    return [make_node("MatMul", [source, f"w{number}"], [f"m{number}"]), make_node("Relu", [f"m{number}"], [result])]


def _model(nodes: Sequence[onnx.NodeProto], weight_shapes: Sequence[tuple[int, int]]) -> onnx.ModelProto:
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 18]> g (float[batch, {WIDTH}] x) => (y) {{}}'
    )
    model.graph.node.extend(nodes)
    generator = np.random.default_rng(0)
    for number, shape in enumerate(weight_shapes):
        weight = generator.standard_normal(shape, np.float32) * (2 / shape[0]) ** 0.5
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{number}"))
    return model
