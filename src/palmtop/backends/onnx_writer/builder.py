"""Collects ONNX nodes under unique names, and computes symbolic sizes from the shapes of the inputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from palmtop.backends.sizes import SizeArithmetic
from palmtop.graph import Dim, Graph, Input, Node, Shape, constant, dims


class OnnxBuilder(SizeArithmetic[ir.Value]):
    """Names each ONNX node `/LAYER/OpType`, as torch does. A node with no layer name takes that of its operand."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._graph = graph
        self._nodes: list[ir.Node] = []
        self._initializers: list[ir.Value] = []
        self._values = {node: _typed(ir.Value(name=_input_name(node)), node) for node in graph.inputs}
        self._layer_names: dict[Node, str] = {}
        self._layer = ""
        self._name_uses = Counter([*map(_input_name, graph.inputs), *graph.outputs])
        self._literals: dict[object, Node] = {}

    def write(self, node: Node, emit: Callable[[OnnxBuilder, Node, Any], ir.Value]) -> None:
        """Emit the ONNX nodes that compute a node of the graph."""
        inherited = next((self._layer_names[x] for x in node.inputs if self._layer_names.get(x)), "")
        self._layer = self._layer_names[node] = node.name or inherited
        self._values[node] = emit(self, node, node.op)

    def op(self, op_type: str, *operands: Node | ir.Value, **attributes: Any) -> ir.Value:
        name = self._unique(f"/{self._layer}/{op_type}" if self._layer else op_type)
        inputs = [self.value(x) if isinstance(x, Node) else x for x in operands]
        result = ir.Value(name=self._unique(f"{name}_output"))
        self._nodes.append(ir.node(op_type, inputs, attributes, outputs=[result], name=name))
        return result

    def value(self, node: Node) -> ir.Value:
        """Return the ONNX value of a node. A constant becomes an initializer when it is first used."""
        if node not in self._values:
            name = self._unique(node.name or "constant")
            value = self._values[node] = _typed(ir.Value(name=name), node)
            assert value.dtype is not None and value.shape is not None
            value.const_value = ir.LazyTensor(
                lambda: ir.Tensor(np.require(node.load(), requirements="C")), value.dtype, value.shape, name=name
            )
            self._initializers.append(value)
        return self._values[node]

    def literal(self, value: npt.ArrayLike, dtype: npt.DTypeLike = np.int64) -> ir.Value:
        array = np.asarray(value, dtype)
        return self.value(self._literals.setdefault((array.dtype, array.shape, array.tobytes()), constant(array)))

    def shape(self, shape: Sequence[Dim]) -> ir.Value:
        """Return a vector of int64 that holds these sizes."""
        if all(isinstance(dim, int) for dim in shape):
            return self.literal(dims.concrete(tuple(shape), {}))
        return self.size(shape[0]) if len(shape) == 1 else self.op("Concat", *map(self.size, shape), axis=0)

    def scalar(self, dim: Dim) -> ir.Value:
        return self.literal(dim) if isinstance(dim, int) else self.op("Squeeze", self.size(dim), self.literal([0]))

    def number(self, value: int) -> ir.Value:
        return self.literal([value])

    def measure(self, source: Node, axis: int) -> ir.Value:
        return self.op("Shape", source, start=axis, end=axis + 1)

    def calculate(self, function: str, left: ir.Value, right: ir.Value) -> ir.Value:
        if function == "floordiv":  # Div rounds toward zero, and Mod takes the divisor's sign
            return self.op("Div", self.op("Sub", left, self.op("Mod", left, right)), right)
        return self.op(function.title(), left, right)

    def scale(self, size: ir.Value, factor: float) -> ir.Value:
        product = self.op("Mul", self.op("Cast", size, to=ir.DataType.FLOAT), self.literal([factor], np.float32))
        return self.op("Cast", self.op("Floor", product), to=ir.DataType.INT64)

    def finish(self) -> ir.Graph:
        outputs: list[ir.Value] = []
        for name, node in self._graph.outputs.items():
            value = self.value(node)
            if value.name != name and (value.producer() is None or value in outputs):
                value = self.op("Identity", value)
            value.name = name
            outputs.append(_typed(value, node))
        inputs = [self._values[node] for node in self._graph.inputs]
        return ir.Graph(inputs, outputs, nodes=self._nodes, initializers=self._initializers, name="model")

    def _unique(self, wanted: str) -> str:
        name = wanted
        while self._name_uses[name]:
            name = f"{wanted}_{self._name_uses[wanted]}"
            self._name_uses[wanted] += 1
        self._name_uses[name] += 1
        return name


def _input_name(node: Node) -> str:
    assert isinstance(node.op, Input)
    return node.op.name


def _typed(value: ir.Value, node: Node) -> ir.Value:
    value.dtype = ir.DataType.from_numpy(node.dtype)
    value.shape = _declared(node.shape)
    return value


def _declared(shape: Shape) -> ir.Shape:
    return ir.Shape([dim if isinstance(dim, int) else str(dim) for dim in shape])
