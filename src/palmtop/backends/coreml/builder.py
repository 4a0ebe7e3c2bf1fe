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
from palmtop.passes.legalize.low_precision import Fp16Nodes, choose_fp16_nodes

Var: TypeAlias = Any
"""A MIL variable, or an array that becomes a constant."""

NUMPY_TYPES = {"fp32": np.float32, "fp16": np.float16, "int32": np.int32, "bool": np.bool_}
_FUNCTIONS = {"floordiv": "floor_div", "min": "minimum", "max": "maximum"}


class MilBuilder(SizeArithmetic[Var]):
    """Adds ops to the MIL function whose `with` block it is used in."""

    def __init__(self, graph: Graph, placeholders: Mapping[Node, Var], precision: str) -> None:
        super().__init__(graph)
        self.precision = precision
        self.float_type = "fp32"  # what the node that is being written computes in
        self._fp16 = choose_fp16_nodes(graph) if precision != "fp32" else Fp16Nodes(set(), set())
        self._layer = "input"  # the start of the current ops' names
        self._op_numbers = count()
        self._layer_names: dict[Node, str] = {}
        self._casts: dict[tuple[Node, str], Var] = {}
        self._values = {node: x if node.rank else self.op("squeeze", x=x) for node, x in placeholders.items()}

    def write(self, node: Node, emit: Callable[[MilBuilder, Node, Any], Var]) -> None:
        """Emit the MIL ops that compute a node. They are named after its layer, or else after its operand's."""
        inherited = next((self._layer_names[x] for x in node.inputs if x in self._layer_names), "op")
        self._layer = self._layer_names[node] = re.sub(r"\W", "_", node.name, flags=re.ASCII) or inherited
        self.float_type = "fp16" if node in self._fp16.computed else "fp32"
        result = emit(self, node, node.op)
        self._values[node] = self.cast(result, "fp16") if node in self._fp16.stored else result

    def op(self, kind: str, /, **operands: Any) -> Var:
        return getattr(Mil, kind)(**operands, name=f"{self._layer}_{kind}_{next(self._op_numbers)}")

    def type_of(self, node: Node) -> str:
        return {"f": self.float_type, "b": "bool"}.get(node.dtype.kind, "int32")

    def value(self, node: Node, dtype: str | None = None) -> Var:
        """Return the node's value in this MIL type, which by default is the one that the current node computes in."""
        dtype = dtype or self.type_of(node)
        key = node, dtype
        if key not in self._casts:
            if node.is_constant:
                self._casts[key] = self.op("const", val=node.load().astype(NUMPY_TYPES[dtype], order="C")[()])
            else:
                self._casts[key] = self.cast(self._values[node], dtype)
        return self._casts[key]

    def cast(self, x: Var, dtype: str) -> Var:
        return x if types.builtin_to_string(x.dtype) == dtype else self.op("cast", x=x, dtype=dtype)

    def literal(self, value: float, like: Node) -> Var:
        return NUMPY_TYPES[self.type_of(like)](value)

    def shape(self, shape: Sequence[Dim]) -> Var:
        """Return a vector of int32 that holds these sizes."""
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
