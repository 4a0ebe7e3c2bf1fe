"""Matrix products."""

import string
from collections.abc import Sequence

from palmtop.errors import UnsupportedError
from palmtop.graph import Node, Shape, dims, ops
from palmtop.graph.node import broadcast_shapes, require, require_equal
from palmtop.importers.onnx.converters import integers
from palmtop.importers.onnx.converters.shapes import merge_axes_from, without_axes
from palmtop.importers.onnx.registry import Context, converts


@converts("MatMul")
def matmul(context: Context, left: Node, right: Node) -> Node:
    """As in NumPy, a vector counts as a row on the left and as a column on the right."""
    if right.rank == 1:
        result = matmul(context, left, ops.Reshape((*right.shape, 1))(right))
        return without_axes(result, [result.rank - 1])
    if left.rank == 1:
        result = ops.matmul(ops.Reshape((1, *left.shape))(left), right)
        return without_axes(result, [result.rank - 2])
    return integers.dequantised_matmul(context, left, right) or ops.matmul(left, right)


@converts("Gemm")
def gemm(
    context: Context,
    left: Node,
    right: Node,
    addend: Node | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    if left.dtype.kind != "f" and (alpha % 1 or beta % 1):
        raise UnsupportedError("it scales integers by a fraction")
    if transA and left.rank > 1:
        left = ops.Transpose((*range(left.rank - 2), left.rank - 1, left.rank - 2))(left)
    if transB:
        right = ops.Transpose((1, 0))(right)
    # Scaling the right side, which is usually a weight, leaves nothing to do at run time.
    result = matmul(context, left, right if alpha == 1 else ops.mul(right, alpha))
    return ops.add(result, ops.mul(addend, beta)) if addend and beta else result


@converts("Einsum")
def einsum(context: Context, *operands: Node, equation: str) -> Node:
    """Operands are multiplied from left to right, and an axis is summed as soon as nothing later names it."""
    inputs, wanted = _parse_equation(equation.replace(" ", ""), operands)
    terms = [_take_diagonals(x, labels) for x, labels in zip(operands, inputs, strict=True)]
    x, labels = terms[0]
    for number, (other, other_labels) in enumerate(terms[1:], 2):
        needed = wanted + "".join(inputs[number:])
        left, left_labels = _sum_unneeded_axes(x, labels, needed + other_labels)
        right, right_labels = _sum_unneeded_axes(other, other_labels, needed + labels)
        x, labels = _contract(left, left_labels, right, right_labels, needed)
    return _transpose_to(*_sum_unneeded_axes(x, labels, wanted), wanted)


def _parse_equation(equation: str, operands: Sequence[Node]) -> tuple[list[str], str]:
    """Return a string for each operand and one for the result, with one label for each axis.

    The axes that an ellipsis stands for are labelled with digits, counted from the right.
    """
    given, arrow, result = equation.partition("->")
    pairs = list(zip(given.split(","), operands, strict=True))
    inputs = [term.replace("...", string.digits[: x.rank - len(term) + 3][::-1]) for term, x in pairs]
    require([len(term) for term in inputs] == [x.rank for x in operands], f"{equation!r} does not fit its operands")
    labels = "".join(inputs)
    ellipsis = "".join(digit for digit in reversed(string.digits) if digit in labels)
    once = "".join(sorted(label for label in labels if label.isalpha() and labels.count(label) == 1))
    return inputs, result.replace("...", ellipsis) if arrow else ellipsis + once


def _take_diagonals(x: Node, labels: str) -> tuple[Node, str]:
    """Take the diagonal over each label that one operand repeats, as in `ii->i`."""
    for label in labels:
        while labels.count(label) > 1:
            first, second = labels.index(label), labels.rindex(label)
            length = x.shape[first]
            rest = [axis for axis in range(x.rank) if axis not in (first, second)]
            require_equal(length, x.shape[second])
            flat = merge_axes_from(ops.Transpose((*rest, first, second))(x), len(rest))
            x = ops.Gather(len(rest))(flat, ops.mul(ops.Iota(length)(), ops.Size(length + 1)()))
            labels = "".join(labels[axis] for axis in rest) + label
    return x, labels


def _sum_unneeded_axes(x: Node, labels: str, needed: str) -> tuple[Node, str]:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return without_axes(ops.Reduce(ops.add, axes)(x), axes), "".join(label for label in labels if label in needed)


def _transpose_to(x: Node, labels: str, wanted: str) -> Node:
    return ops.Transpose(tuple(map(labels.index, wanted)))(x)


def _contract(left: Node, left_labels: str, right: Node, right_labels: str, needed: str) -> tuple[Node, str]:
    """Multiply two operands as batches of matrices, summing over the shared labels that are not `needed` later."""
    batch = "".join(label for label in left_labels if label in right_labels and label in needed)
    depth = "".join(label for label in left_labels if label in right_labels and label not in needed)
    rows, columns = (
        "".join(label for label in side if label not in batch + depth) for side in (left_labels, right_labels)
    )
    left, right = (
        _transpose_to(left, left_labels, batch + rows + depth),
        _transpose_to(right, right_labels, batch + depth + columns),
    )
    row_shape = left.shape[len(batch) : len(batch + rows)]
    column_shape = right.shape[len(batch + depth) :]
    depth_shape = broadcast_shapes(left.shape[len(batch + rows) :], right.shape[len(batch) : len(batch + depth)])

    def as_matrices(x: Node, rows_shape: Shape, columns_shape: Shape) -> Node:
        leading = x.shape[: len(batch)]
        whole = ops.Broadcast((*leading, *rows_shape, *columns_shape))(x)
        return ops.Reshape((*leading, dims.product(rows_shape), dims.product(columns_shape)))(whole)

    result = ops.matmul(as_matrices(left, row_shape, depth_shape), as_matrices(right, depth_shape, column_shape))
    return ops.Reshape((*result.shape[:-2], *row_shape, *column_shape))(result), batch + rows + columns
