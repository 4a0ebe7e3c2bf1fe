"""Matrix products, where nearly all the time goes.

A `precision` says which type a backend multiplies in. The meaning stays the exact one that it approximates.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from palmtop.graph.dims import Dim, Shape, Sizes, product
from palmtop.graph.node import Array, DType, Node, Op, broadcast_shapes, constant, require, require_equal
from palmtop.graph.ops.movement import Reshape, Transpose
from palmtop.graph.ops.pointwise import Formula, add, equal, mul, where
from palmtop.graph.ops.reduction import Softmax


@dataclass(frozen=True)
class MatMul(Op):
    """The product over the last two axes. Leading axes broadcast."""

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        left, right = inputs
        require(left.rank >= 2 and right.rank >= 2, "a matrix product takes operands of at least two axes")
        require(left.dtype == right.dtype, f"cannot multiply {left.dtype} by {right.dtype}")
        require_equal(left.shape[-1], right.shape[-2])
        return left.dtype, (*broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        return inputs[0] @ inputs[1]

    def cost(self, node: Node) -> Dim:
        return 2 * node.size * node.inputs[0].shape[-1]


matmul = MatMul()


@dataclass(frozen=True)
class Linear(Op):
    """`epilogue(x @ weight.T + bias, *extras)`, with a constant weight of shape [columns, depth] and a constant bias.

    Operands: x, weight, bias, then the epilogue's other inputs, which broadcast to the result.
    """

    epilogue: Formula = Formula()
    precision: str = "fp32"

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        x, weight, bias, *extras = inputs
        require(weight.is_constant and bias.is_constant, "a linear layer's weight and bias must be constants")
        require(x.rank and (weight.rank, bias.rank) == (2, 1), "a linear layer takes a matrix and a vector")
        require(x.dtype == weight.dtype == bias.dtype, f"cannot multiply {x.dtype} by {weight.dtype}")
        require_equal(x.shape[-1], weight.shape[1])
        require_equal(bias.shape[0], weight.shape[0])
        shape = (*x.shape[:-1], weight.shape[0])
        require(broadcast_shapes(shape, *(extra.shape for extra in extras)) == shape, "an epilogue cannot add axes")
        return self.epilogue.terms[-1].dtype if self.epilogue.terms else x.dtype, shape

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Array:
        x, weight, bias, *extras = inputs
        return self.epilogue.evaluate(sizes, x @ weight.T + bias, *extras)

    def cost(self, node: Node) -> Dim:
        return 2 * node.size * node.inputs[0].shape[-1]

    def decompose(self, *inputs: Node) -> Node:
        x, weight, bias, *extras = inputs
        rows = Reshape((product(x.shape[:-1]), x.shape[-1]))(x)
        result = Reshape((*x.shape[:-1], weight.shape[0]))(matmul(rows, Transpose((1, 0))(weight)))
        return self.epilogue.decompose(add(result, bias), *extras)


@dataclass(frozen=True)
class Attention(Op):
    """`softmax(query @ key.T * scale + mask) @ value`, on operands of shape [batch, heads, tokens, width].

    The mask is an optional fourth operand of rank 4 that broadcasts to [batch, heads, queries, keys].
    With `zero_nan`, weights that are NaN, as those of a row masked wholly by -inf are, count as zero.
    """

    scale: float
    zero_nan: bool = False
    precision: str = "fp32"

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        query, key, value, *mask = inputs
        require(all(x.rank == 4 and x.dtype == query.dtype for x in inputs), "attention takes four axes of one type")
        batch, heads, queries, width = query.shape
        keys = key.shape[2]
        expected = (batch, heads, width, batch, heads, keys)
        for ours, theirs in zip(expected, (*key.shape[:2], key.shape[3], *value.shape[:3]), strict=True):
            require_equal(ours, theirs)
        scores = (batch, heads, queries, keys)
        require(broadcast_shapes(scores, *(x.shape for x in mask)) == scores, "the mask is larger than the scores")
        return query.dtype, (batch, heads, queries, value.shape[3])

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        query, key, value, *mask = inputs
        weights = Softmax(3).evaluate(sizes, sum(mask, query @ key.swapaxes(2, 3) * self.scale))
        return (np.nan_to_num(weights) if self.zero_nan else weights) @ value

    def cost(self, node: Node) -> Dim:
        query, key = node.inputs[:2]
        return 2 * (query.size + node.size) * key.shape[2]

    def decompose(self, *inputs: Node) -> Node:
        query, key, value, *mask = inputs
        scores = mul(matmul(query, Transpose((0, 1, 3, 2))(key)), self.scale)
        weights = Softmax(3)(add(scores, *mask) if mask else scores)
        if self.zero_nan:
            weights = where(equal(weights, weights), weights, constant(0, weights.dtype))
        return matmul(weights, value)
