"""Walks an ONNX graph and calls the converter of each node. All unsupported nodes are reported together.

A converter may find that two symbolic sizes must be equal. The importer then tries to learn a fact about the inputs'
sizes that makes them so (see `symbols`). The nodes built before that have outdated shapes, so the translation is
repeated until one runs to the end without learning anything.
"""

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
CONVERSION_OPS = ("Cast", "CastLike", "DequantizeLinear")
"""These ops set the exact type of their result. Every other op computes in float32 what the file has in float16."""

_signature = functools.cache(inspect.signature)


class _RestartError(Exception):
    """A stale translation has used up its attempts, and a new one must start."""


def translate(model: ir.Model, tensors: TensorLoader) -> Graph:
    # An input that has an initializer is a weight: old exporters list them all among the inputs.
    inputs = [value for value in model.graph.inputs if value.const_value is None]
    sizes = InputSizes(inputs)
    while True:
        translation = _Translation(opset_of(model), tensors, sizes)
        try:
            graph = translation.run(model.graph, inputs)
            if not translation.is_stale:
                return graph
        except (_RestartError, ModelError, UnsupportedError):
            if not translation.is_stale:
                raise


class _UnsupportedOperandError(Exception):
    """A node reads the result of an unsupported node. Only that earlier node is reported."""


class _Translation:
    """One pass over the ONNX graph.

    Once a pass has learnt a fact about the inputs' sizes it is stale, and its graph will be thrown away. It still goes
    on for a while, only to learn more facts, with placeholders of the corrected shapes in place of the nodes built so
    far. It stops when it has made twice as many attempts at conversion as it had when it became stale.

    Restarting after every fact would take quadratic time for a model that reveals one in each layer.
    """

    def __init__(self, opset: int, tensors: TensorLoader, sizes: InputSizes) -> None:
        self._opset = opset
        self._tensors = tensors
        self._sizes = sizes
        self._values = ShapeValues()
        self._nodes: dict[ir.Value, Node] = {}
        self._float16_values: set[ir.Value] = set()  # float16 in the file, and float32 in `_nodes`
        self._unavailable: set[ir.Value] = set()  # the results of unsupported nodes, and all that depends on them
        self._unsupported: dict[tuple[str, str], list[str]] = defaultdict(list)  # nodes' labels, by op and reason
        self._stale_nodes: dict[ir.Value, Node] = {}  # built before the latest fact was learnt
        self._attempts = 0
        self._max_attempts = math.inf

    @property
    def is_stale(self) -> bool:
        return self._max_attempts < math.inf

    def run(self, graph: ir.Graph, inputs: Sequence[ir.Value]) -> Graph:
        input_nodes = self._sizes.inputs()
        for value, node in zip(inputs, self._sizes.with_required_shapes(input_nodes), strict=True):
            self._define(value, node)
        self._convert_all(graph)
        if self._unsupported:
            lines = [f"  {op} at {', '.join(names)}: {reason}" for (op, reason), names in self._unsupported.items()]
            raise UnsupportedError("\n".join(["palmtop cannot run these nodes of the ONNX model:", *lines]))
        outputs = {value.name or "": self._in_declared_type(value) for value in graph.outputs}
        return Graph(tuple(input_nodes), outputs, self._sizes.requirements())

    def _convert_all(self, graph: ir.Graph) -> None:
        for source in graph:
            converted = 0
            try:
                converted = self._convert_and_learn(source)
            except _UnsupportedOperandError:
                pass
            except UnsupportedError as error:
                self._unsupported[_op_name(source), str(error)].append(_label(source))
            except MemoryError:
                self._unsupported[_op_name(source), "it needs more memory than there is"].append(_label(source))
            except (GraphError, TypeError, ValueError, AttributeError, IndexError, ArithmeticError) as error:
                # An attribute of the wrong type or length makes a converter raise one of Python's own errors.
                raise ModelError(f"{_op_name(source)} node {_label(source)} is not valid: {error}") from error
            self._unavailable.update(source.outputs[converted:])

    def _convert_and_learn(self, source: ir.Node) -> int:
        """Convert a node. If it fails on two sizes that differ, learn a fact that makes them equal and try again."""
        while self._attempts < self._max_attempts:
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
            self._max_attempts = min(self._max_attempts, 2 * self._attempts)
            self._stale_nodes |= self._nodes
            self._nodes.clear()
        raise _RestartError

    def _convert(self, source: ir.Node) -> int:
        """Convert a node and define its outputs. Returns how many results the converter gave."""
        converter = _converter(source)
        name = layer_name(source)
        context = Context(source.op_type, name, self._opset, len(source.outputs), self._subgraph, self._values)
        operands = [self._node(value) if value is not None and value.name else None for value in source.inputs]
        if source.op_type in CONVERSION_OPS:  # The result takes its type from a later operand, such as the scale.
            operands[1:] = (
                self._in_declared_type(value) if value and value.name else None for value in source.inputs[1:]
            )
        attributes = {name: self._attribute(attribute) for name, attribute in source.attributes.items()}
        parameters = _signature(converter).parameters
        unknown = [key for key in attributes if key not in parameters]
        if unknown and "window" not in parameters:
            raise UnsupportedError(f"attribute {unknown[0]} is not supported")
        _signature(converter).bind(context, *operands, **attributes)
        result = converter(context, *operands, **attributes)
        results = [result] if isinstance(result, Node) else list(result)
        if any(value.name for value in source.outputs[len(results) :]):
            raise UnsupportedError(f"output {len(results) + 1} is not supported")
        floats = [value for value, x in zip(source.inputs, operands, strict=True) if x and x.dtype.kind == "f"]
        stays_float16 = bool(floats) and floats[0] in self._float16_values and source.op_type not in CONVERSION_OPS
        for value, node in zip(source.outputs, results, strict=False):
            self._define(value, replace(node, name=name) if node.inputs and not node.name else node)
            if stays_float16 and node.dtype == FLOAT32:
                self._float16_values.add(value)
        return len(results)

    def _subgraph(self, graph: ir.Graph) -> list[Node]:
        require(not graph.inputs, "a branch takes no inputs")
        self._convert_all(graph)
        return [self._in_declared_type(value) for value in graph.outputs]

    def _define(self, value: ir.Value, node: Node) -> None:
        """Record the node that computes an ONNX value. A float16 value is widened to float32."""
        check_shape(node.shape)
        if node.dtype == FLOAT16:
            self._float16_values.add(value)
            node = ops.Cast(FLOAT32)(node)
        self._nodes[value] = self._values.simplify(node)

    def _node(self, value: ir.Value) -> Node:
        """The node that computes an ONNX value. The node of an initializer is made on first use."""
        if value in self._unavailable:
            raise _UnsupportedOperandError
        if value not in self._nodes and value in self._stale_nodes:
            self._define(value, self._values.placeholder(self._stale_nodes[value], self._sizes.known))
        if value not in self._nodes:
            if value.const_value is None:
                raise ModelError(f"the ONNX model reads {value.name!r}, which nothing produces. Export it again.")
            self._define(value, self._tensors.constant(value.const_value))
        return self._nodes[value]

    def _in_declared_type(self, value: ir.Value) -> Node:
        """Like `_node`, but cast back to float16 if that is the value's type in the file."""
        node = self._node(value)
        return ops.Cast(FLOAT16)(node) if value in self._float16_values and value.dtype != ir.DataType.FLOAT else node

    def _attribute(self, attribute: ir.Attr) -> Any:
        is_tensor = attribute.type == ir.AttributeType.TENSOR
        return self._tensors.constant(attribute.as_tensor()) if is_tensor else attribute.value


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
    """How messages refer to a node: by its name or, since that is optional, by the name of an output."""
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
