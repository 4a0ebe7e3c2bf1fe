"""Ops that make a tensor from attributes or sizes, or only pass one on."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from palmtop.errors import UnsupportedError
from palmtop.graph import BOOL, FLOAT32, INT64, Node, constant, dims, ops
from palmtop.graph.node import require
from palmtop.importers.onnx.registry import Context, converts
from palmtop.importers.onnx.shape_values import tensor_of
from palmtop.importers.onnx.size_arithmetic import Ratio
from palmtop.importers.onnx.tensors import element_type


@converts("Constant")
def literal(
    context: Context,
    *,
    value: Node | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
) -> Node:
    for numbers, dtype in ((value_int, INT64), (value_ints, INT64), (value_float, FLOAT32), (value_floats, FLOAT32)):
        if numbers is not None:
            return constant(numbers, dtype)
    if value is None:
        raise ValueError("it has no value")
    return value


@converts("ConstantOfShape")
def constant_of_shape(context: Context, shape: Node, *, value: Node | None = None) -> Node:
    return ops.Broadcast(context.shape(shape))(ops.Reshape(())(value or constant(0, FLOAT32)))


@converts("Range")
def range_(context: Context, start: Node, limit: Node, delta: Node, *, stash_type: int = 1) -> Node:
    if start.dtype.kind == "f":
        (step,) = context.numbers(delta)
        require(step, "the step is zero")
        first, last = (context.value(bound).item() for bound in (start, limit))
        if isinstance(first, Ratio) or isinstance(last, Ratio):
            length = -((Ratio.of(first) - Ratio.of(last)) / Ratio.of(step)).floor()
        else:
            length = math.ceil((last - first) / step)
    else:
        (first,), (last,), (step,) = map(context.dims, (start, limit, delta))
        require(step, "the step is zero")
        length = -((first - last) // step)
    dtype = np.promote_types(start.dtype, FLOAT32) if start.dtype.kind == "f" else INT64
    counts = ops.Cast(dtype)(ops.Iota(dims.maximum(length, 0))())
    origin, stride = (ops.Cast(dtype)(ops.Reshape(())(x)) for x in (start, delta))
    return ops.Cast(start.dtype)(ops.add(ops.mul(counts, stride), origin))


@converts("EyeLike")
def eye_like(context: Context, x: Node, *, dtype: int | None = None, k: int = 0) -> Node:
    rows, columns = (ops.Iota(length)() for length in x.shape)
    on_diagonal = ops.equal(ops.Reshape((rows.size, 1))(ops.add(rows, k)), columns)
    return ops.Cast(element_type(dtype) if dtype else x.dtype)(on_diagonal)


@converts("Shape")
def shape_of(context: Context, x: Node, *, start: int = 0, end: int | None = None) -> Node:
    return tensor_of(np.array(x.shape[start:end], object))


@converts("Size")
def size_of(context: Context, x: Node) -> Node:
    return ops.Size(x.size)()


@converts("Identity")
def identity(context: Context, x: Node) -> Node:
    return x


@converts("Dropout")
def dropout(
    context: Context, x: Node, ratio: Node | float | None = None, training_mode: Node | None = None, *, seed: int = 0
) -> Sequence[Node]:
    if training_mode and (not training_mode.is_constant or training_mode.load()):
        raise UnsupportedError("it may be in training mode; export the model after calling eval()")
    return x, ops.Broadcast(x.shape)(constant(True, BOOL))


@converts("If")
def if_(context: Context, condition: Node, *, then_branch: ir.Graph, else_branch: ir.Graph) -> Sequence[Node]:
    """Only an If whose condition is known at import is supported. Exporters use those to choose by shape."""
    return context.subgraph(then_branch if context.numbers(condition)[0] else else_branch)
