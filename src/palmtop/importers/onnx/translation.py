"""Walks an ONNX graph, calls the converter of each node, and gathers all that cannot be converted."""

import ast
import functools
import inspect
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir

import palmtop.importers.onnx.converters  # noqa: F401 (fills the registry)
from palmtop.errors import ModelError, UnsupportedError
from palmtop.graph import FLOAT32, Graph, GraphError, Node, ops
from palmtop.graph.limits import check_shape
from palmtop.graph.node import DimMismatchError, require
from palmtop.importers.onnx.reading import opset_of
from palmtop.importers.onnx.registry import CONVERTERS, DATA_DEPENDENT, Context, Converter
from palmtop.importers.onnx.shape_values import ShapeValues
from palmtop.importers.onnx.symbols import InputSizes
from palmtop.importers.onnx.tensors import FLOAT16, TensorLoader

DATA_DEPENDENT_OPS = ("Compress", "Loop", "NonMaxSuppression", "NonZero", "Unique")
CONVERSIONS = ("Cast", "CastLike", "DequantizeLinear")
"""These give their result its exact type. Other ops compute in float32 what the file has in float16."""

_signature = functools.cache(inspect.signature)


class _SizesNarrowedError(Exception):
    """Something was learnt about the inputs' sizes, so the nodes built until now are out of date."""


def translate(model: ir.Model, weights: TensorLoader) -> Graph:
    # An input that has an initializer is a weight: old exporters list them all among the inputs.
    inputs = [value for value in model.graph.inputs if value.const_value is None]
    sizes = InputSizes(inputs)
    while True:
        translation = _Translation(opset_of(model), weights, sizes)
        try:
            graph = translation.run(model.graph, inputs)
            if not translation.is_outdated:
                return graph
        except (_SizesNarrowedError, ModelError, UnsupportedError):
            if not translation.is_outdated:
                raise


class _LostOperandError(Exception):
    """A node reads the result of a refused one. That one is named; this one cannot be judged."""


class _Translation:
    """One that is outdated goes on over stand-ins, only to learn more, until it has done as much again.

    Starting afresh after each fact would take quadratic time for a model that reveals one in every layer.
    """

    def __init__(self, opset: int, weights: TensorLoader, sizes: InputSizes) -> None:
        self._opset, self._weights, self._sizes = opset, weights, sizes
        self._values = ShapeValues()
        self._nodes: dict[ir.Value, Node] = {}
        self._halves: set[ir.Value] = set()  # float16 in the file, and float32 in `_nodes`
        self._lost: set[ir.Value] = set()  # results of refused nodes, and all that depends on them
        self._refused: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._outdated: dict[ir.Value, Node] = {}
        self._attempts, self._last_attempt = 0, math.inf

    @property
    def is_outdated(self) -> bool:
        return self._last_attempt < math.inf

    def run(self, graph: ir.Graph, inputs: Sequence[ir.Value]) -> Graph:
        input_nodes = self._sizes.inputs()
        for value, node in zip(inputs, self._sizes.as_required(input_nodes), strict=True):
            self._define(value, node)
        self._convert_all(graph)
        if self._refused:
            lines = [f"  {op} at {', '.join(names)}: {reason}" for (op, reason), names in self._refused.items()]
            raise UnsupportedError("\n".join(["palmtop cannot run these nodes of the ONNX model:", *lines]))
        outputs = {value.name or "": self._as_declared(value) for value in graph.outputs}
        return Graph(tuple(input_nodes), outputs, self._sizes.requirements())

    def _convert_all(self, graph: ir.Graph) -> None:
        for source in graph:
            converted = 0
            try:
                converted = self._convert_and_learn(source)
            except _LostOperandError:
                pass
            except UnsupportedError as error:
                self._refused[_op_name(source), str(error)].append(_label(source))
            except MemoryError:
                self._refused[_op_name(source), "it needs more memory than there is"].append(_label(source))
            except (GraphError, TypeError, ValueError, AttributeError, IndexError, ArithmeticError) as error:
                # Python's own errors are how an attribute of the wrong type or length shows.
                raise ModelError(f"{_op_name(source)} node {_label(source)} is not valid: {error}") from error
            self._lost.update(source.outputs[converted:])

    def _convert_and_learn(self, source: ir.Node) -> int:
        while self._attempts < self._last_attempt:
            self._attempts += 1
            try:
                return self._convert(source)
            except DimMismatchError as error:
                if not self._sizes.learn(error.left, error.right):
                    if isinstance(error.left - error.right, int):
                        raise
                    raise UnsupportedError(
                        f"it needs sizes {error.left} and {error.right} to be equal; export the model with fixed sizes"
                    ) from None
            self._last_attempt = min(self._last_attempt, 2 * self._attempts)
            self._outdated |= self._nodes
            self._nodes.clear()
        raise _SizesNarrowedError

    def _convert(self, source: ir.Node) -> int:
        """Defines the node's outputs, and returns how many its converter gave."""
        converter = _converter(source)
        name = layer_name(source)
        context = Context(source.op_type, name, self._opset, len(source.outputs), self._subgraph, self._values)
        operands = [self._node(value) if value is not None and value.name else None for value in source.inputs]
        if source.op_type in CONVERSIONS:
            operands[1:] = (self._as_declared(value) if value and value.name else None for value in source.inputs[1:])
        attributes = {name: self._attribute(attribute) for name, attribute in source.attributes.items()}
        parameters = _signature(converter).parameters
        if "window" not in parameters and (unknown := [key for key in attributes if key not in parameters]):
            raise UnsupportedError(f"attribute {unknown[0]} is not supported")
        _signature(converter).bind(context, *operands, **attributes)
        result = converter(context, *operands, **attributes)
        results = [result] if isinstance(result, Node) else list(result)
        if any(value.name for value in source.outputs[len(results) :]):
            raise UnsupportedError(f"output {len(results) + 1} is not supported")
        floats = [value for value, x in zip(source.inputs, operands, strict=True) if x and x.dtype.kind == "f"]
        stays_half = bool(floats) and floats[0] in self._halves and source.op_type not in CONVERSIONS
        for value, node in zip(source.outputs, results, strict=False):
            self._define(value, replace(node, name=name) if node.inputs and not node.name else node)
            if stays_half and node.dtype == FLOAT32:
                self._halves.add(value)
        return len(results)

    def _subgraph(self, graph: ir.Graph) -> list[Node]:
        require(not graph.inputs, "a branch takes no inputs")
        self._convert_all(graph)
        return [self._as_declared(value) for value in graph.outputs]

    def _define(self, value: ir.Value, node: Node) -> None:
        check_shape(node.shape)
        if node.dtype == FLOAT16:
            self._halves.add(value)
            node = ops.Cast(FLOAT32)(node)
        self._nodes[value] = self._values.settle(node)

    def _node(self, value: ir.Value) -> Node:
        if value in self._lost:
            raise _LostOperandError
        if value not in self._nodes and value in self._outdated:
            self._define(value, self._values.stand_in(self._outdated[value], self._sizes.known))
        if value not in self._nodes:
            if value.const_value is None:
                raise ModelError(f"the ONNX model reads {value.name!r}, which nothing produces. Export it again.")
            self._define(value, self._weights.constant(value.const_value))
        return self._nodes[value]

    def _as_declared(self, value: ir.Value) -> Node:
        node = self._node(value)
        return ops.Cast(FLOAT16)(node) if value in self._halves and value.dtype != ir.DataType.FLOAT else node

    def _attribute(self, attribute: ir.Attr) -> Any:
        is_tensor = attribute.type == ir.AttributeType.TENSOR
        return self._weights.constant(attribute.as_tensor()) if is_tensor else attribute.value


def _converter(source: ir.Node) -> Converter:
    name = _op_name(source)
    if name in DATA_DEPENDENT_OPS:
        raise UnsupportedError(DATA_DEPENDENT)
    if name not in CONVERTERS:
        raise UnsupportedError("this op is not supported")
    return CONVERTERS[name]


def _op_name(source: ir.Node) -> str:
    return f"{source.domain}.{source.op_type}" if source.domain else source.op_type


def _label(source: ir.Node) -> str:
    """How messages point at a node. Its name is optional; those of its outputs are not."""
    return repr(source.name or next((value.name for value in source.outputs if value.name), ""))


def layer_name(source: ir.Node) -> str:
    """The module that a torch exporter says the node came from, such as `encoder.layer.0.output.dense`."""
    name = source.name or source.outputs[0].name or ""
    try:
        # The dynamo exporter lists the enclosing modules, outermost first, and then the op.
        return str(ast.literal_eval(source.metadata_props["pkg.torch.onnx.name_scopes"])[-2]) or name
    except (LookupError, TypeError, ValueError, SyntaxError):
        # The TorchScript exporter names a node like /encoder/layer.0/output/dense/MatMul.
        return (".".join(name.split("/")[1:-1]) if name.startswith("/") else "") or name
