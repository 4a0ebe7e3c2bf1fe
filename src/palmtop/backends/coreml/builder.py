"""Collects MIL ops, and keeps each node's value in whichever types it is needed in."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any, TypeAlias

import numpy as np
from coremltools.converters.mil import Builder as Mil
from coremltools.converters.mil.mil import types

from palmtop.backends.sizes import SizeArithmetic
from palmtop.graph import Dim, Graph, Node, dims
from palmtop.passes.legalize.halves import choose_halves

Var: TypeAlias = Any
"""A MIL variable, or an array that becomes a constant."""

NUMPY_TYPES = {"fp32": np.float32, "fp16": np.float16, "int32": np.int32, "bool": np.bool_}
_FUNCTIONS = {"floordiv": "floor_div", "min": "minimum", "max": "maximum"}


class Builder(SizeArithmetic[Var]):
    """Use it inside the MIL function that it is to fill. `floats` is the type that the current node computes in."""

    def __init__(self, graph: Graph, placeholders: Mapping[Node, Var], precision: str) -> None:
        super().__init__(graph)
        self.precision, self.floats = precision, "fp32"
        self._computed, self._kept = choose_halves(graph) if precision != "fp32" else (set(), set())
        self._layer, self._numbers = "input", count()
        self._layers: dict[Node, str] = {}
        self._casts: dict[tuple[Node, str], Var] = {}
        self._values = {node: x if node.rank else self.op("squeeze", x=x) for node, x in placeholders.items()}

    def write(self, node: Node, form: Callable[[Builder, Node], Var]) -> None:
        inherited = next((self._layers[x] for x in node.inputs if x in self._layers), "op")
        self._layer = self._layers[node] = re.sub(r"\W", "_", node.name, flags=re.ASCII) or inherited
        self.floats = "fp16" if node in self._computed else "fp32"
        result = form(self, node)
        self._values[node] = self.cast(result, "fp16") if node in self._kept else result

    def op(self, kind: str, /, **operands: Any) -> Var:
        return getattr(Mil, kind)(**operands, name=f"{self._layer}_{kind}_{next(self._numbers)}")

    def type_of(self, node: Node) -> str:
        return {"f": self.floats, "b": "bool"}.get(node.dtype.kind, "int32")

    def value(self, node: Node, dtype: str | None = None) -> Var:
        key = node, dtype or self.type_of(node)
        if key not in self._casts:
            if node.is_constant:
                self._casts[key] = self.op("const", val=node.load().astype(NUMPY_TYPES[key[1]], order="C")[()])
            else:
                self._casts[key] = self.cast(self._values[node], key[1])
        return self._casts[key]

    def cast(self, x: Var, dtype: str) -> Var:
        return x if types.builtin_to_string(x.dtype) == dtype else self.op("cast", x=x, dtype=dtype)

    def literal(self, value: float, like: Node) -> Var:
        return NUMPY_TYPES[self.type_of(like)](value)

    def shape(self, shape: Sequence[Dim]) -> Var:
        if all(isinstance(dim, int) for dim in shape):
            return np.array(dims.concrete(tuple(shape), {}), np.int32)
        return self.op("concat", values=list(map(self.size, shape)), axis=0)

    def scalar(self, dim: Dim) -> Var:
        return self.op("squeeze", x=self.size(dim))

    def number(self, value: int) -> Var:
        return np.array([value], np.int32)

    def measure(self, source: Node, axis: int) -> Var:
        return self.op("slice_by_size", x=self.op("shape", x=self._values[source]), begin=[axis], size=[1])

    def calculate(self, function: str, left: Var, right: Var) -> Var:
        return self.op(_FUNCTIONS.get(function, function), x=left, y=right)

    def scale(self, size: Var, factor: float) -> Var:
        product = self.op("mul", x=self.cast(size, "fp32"), y=np.float32(factor))
        return self.cast(self.op("floor", x=product), "int32")
