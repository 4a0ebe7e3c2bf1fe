"""Matrix products, where nearly all the time goes.

An op's `precision` says which type a backend multiplies in. `evaluate` ignores it and gives the exact result, which the
backend approximates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from palmtop.graph.dims import Dim, Shape, Sizes, product
from palmtop.graph.node import BOOL, Array, DType, Node, Op, broadcast_shapes, constant, require, require_equal
from palmtop.graph.ops.activations import nan_to_zero
from palmtop.graph.ops.movement import Reshape, Transpose, repeat_each
from palmtop.graph.ops.pointwise import Cast, Formula, add, equal, maximum, mul, where
from palmtop.graph.ops.reduction import Reduce, Softmax

QUANTISED_TYPES = (np.dtype(np.uint8), np.dtype(np.int8), np.dtype(np.int32))
"""The types of a quantised layer's input, weight and bias."""

Mask = TypeVar("Mask")


@dataclass(frozen=True)
class MatMul(Op):
    """The product over the last two axes. Leading axes broadcast."""

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        left, right = inputs
        require(left.rank >= 2 and right.rank >= 2, "a matrix product takes operands of at least two axes")
        require(left.dtype == right.dtype, "cannot multiply {} by {}", left.dtype, right.dtype)
        require(left.dtype.kind in mul.dtype_kinds, "a matrix product does not take {}", left.dtype)
        require_equal(left.shape[-1], right.shape[-2])
        return left.dtype, (*broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        return inputs[0] @ inputs[1]

    def cost(self, node: Node) -> Dim:
        return 2 * node.size * node.inputs[0].shape[-1]


matmul = MatMul()


@dataclass(frozen=True, eq=False)
class Calibration:
    """The mean and standard deviation of a layer's input on real data, for each element of a row of its weight.

    A backend may use them to quantise with less error. They never change what the layer computes.
    """

    mean: Array
    std: Array


@dataclass(frozen=True)
class WeightedLayer(Op):
    """The base of `Linear` and `Conv`, which compute `epilogue(x times weight + bias, *extras)`.

    The operands are x, weight and bias, and then the epilogue's other inputs, which broadcast to the result. The first
    three are floats of one type. In a quantised layer they are uint8, int8 and int32, and the product is exact in
    int32.
    """

    epilogue: Formula = Formula()
    precision: str = "fp32"
    calibration: Calibration | None = None

    def product_shape(self, x: Node, weight: Node) -> Shape:
        """Check that the input and the weight fit, and return the shape of their product."""
        raise NotImplementedError

    def multiply(self, sizes: Sizes, x: Array, weight: Array) -> Any:
        """Compute the product in NumPy, without the bias or the epilogue."""
        raise NotImplementedError

    def decompose_product(self, x: Node, weight: Node) -> Node:
        """Build the product that `multiply` computes from simpler ops."""
        raise NotImplementedError

    def split_epilogue(self, node: Node) -> Node:
        """Rebuild `node`, which applies this op, as a layer with no epilogue followed by a `Formula`."""
        return self.epilogue(replace(self, epilogue=Formula())(*node.inputs[:3], name=node.name), *node.inputs[3:])

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        x, weight, bias, *extras = inputs
        types = (x.dtype, weight.dtype, bias.dtype)
        fits = types == QUANTISED_TYPES or (x.dtype.kind == "f" and len(set(types)) == 1)
        require(fits, "cannot multiply {} by {} and add {}", *types)
        require(weight.rank and bias.shape == weight.shape[:1], "a layer needs one bias for each channel of its result")
        shape = self.product_shape(x, weight)
        require(broadcast_shapes(shape, *(extra.shape for extra in extras)) == shape, "an epilogue cannot add axes")
        return self.epilogue.terms[-1].dtype if self.epilogue.terms else bias.dtype, shape

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Array:
        x, weight, bias, *extras = inputs
        x, weight = (operand.astype(bias.dtype, copy=False) for operand in (x, weight))
        return self.epilogue.evaluate(sizes, self.multiply(sizes, x, weight) + bias, *extras)

    def cost(self, node: Node) -> Dim:
        return 2 * node.size * product(node.inputs[1].shape[1:])

    def decompose(self, *inputs: Node) -> Node:
        x, weight, bias, *extras = inputs
        x, weight = (operand if operand.dtype == bias.dtype else Cast(bias.dtype)(operand) for operand in (x, weight))
        return self.epilogue.decompose(add(self.decompose_product(x, weight), bias), *extras)


@dataclass(frozen=True)
class Linear(WeightedLayer):
    """A fully connected layer, with a constant weight of shape [outputs, inputs] and a constant bias."""

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        require(all(x.is_constant for x in inputs[1:3]), "a linear layer's weight and bias must be constants")
        return super().infer(*inputs)

    def product_shape(self, x: Node, weight: Node) -> Shape:
        require(x.rank and weight.rank == 2, "a linear layer takes rows and a matrix")
        require_equal(x.shape[-1], weight.shape[1])
        return *x.shape[:-1], weight.shape[0]

    def multiply(self, sizes: Sizes, x: Array, weight: Array) -> Any:
        return x @ weight.T

    def decompose_product(self, x: Node, weight: Node) -> Node:
        rows = Reshape((product(x.shape[:-1]), x.shape[-1]))(x)
        return Reshape(self.product_shape(x, weight))(matmul(rows, Transpose((1, 0))(weight)))


@dataclass(frozen=True)
class Attention(Op):
    """`softmax(masked(query @ key.T * scale)) @ value`, on operands of shape [batch, heads, tokens, width].

    Any further operands are masks of rank 4 that broadcast to [batch, heads, queries, keys], and apply in turn. A float
    mask is added to the scores. A boolean mask keeps a score where it is true, and elsewhere replaces it by a fill
    value, so that nothing in the hidden key reaches the result.

    - `fills` has each mask's fill value, or None for a mask that is added. It may be empty if all are added.
    - With `zero_nan`, attention weights that are NaN count as zero. A row that is wholly -inf gives such weights.
    - With `zero_masked_rows`, a query whose masks give every key -inf has zeros as its result. Any other NaN stays.
    - `gqa_group_size` is the number of neighbouring query heads that share one head of keys and values, as in
      grouped-query attention. Importers leave it at 1, and a backend sets it with the rule `share_heads`.
    """

    scale: float
    zero_nan: bool = False
    precision: str = "fp32"
    gqa_group_size: int = 1
    fills: tuple[float | None, ...] = ()
    zero_masked_rows: bool = False

    def with_fills(self, masks: Sequence[Mask]) -> list[tuple[Mask, float | None]]:
        """Pair each mask with its fill value, which is None for a mask that is added."""
        return list(zip(masks, self.fills or [None] * len(masks), strict=True))

    def masked(self, scores: Node, masks: Sequence[Node]) -> Node:
        """Apply the masks to `scores`, using simpler ops."""
        for mask, fill in self.with_fills(masks):
            scores = add(scores, mask) if fill is None else where(mask, scores, constant(fill, scores.dtype))
        return scores

    def zero_where_fully_masked(self, rows: Node, masks: Sequence[Node]) -> Node:
        """Set to zero the row of each query whose masks hide every key. `rows` has one row for each query."""
        zero = constant(0, rows.dtype)
        return where(equal(Reduce(maximum, (3,))(self.masked(zero, masks)), -np.inf), zero, rows)

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        query, key, value, *masks = inputs
        added_masks = [mask for mask, fill in self.with_fills(masks) if fill is None]
        boolean_masks = [mask for mask, fill in self.with_fills(masks) if fill is not None]
        has_one_type = all(x.dtype == query.dtype for x in (key, value, *added_masks))
        require(all(x.rank == 4 for x in inputs) and has_one_type, "attention takes four axes of one type")
        require(all(mask.dtype == BOOL for mask in boolean_masks), "a mask with a fill must be bool")
        batch, heads, queries, width = query.shape
        key_batch, key_heads, keys, key_width = key.shape
        require_equal(batch, key_batch)
        require_equal(heads, key_heads * self.gqa_group_size)
        require_equal(width, key_width)
        for expected, found in zip((batch, key_heads, keys), value.shape[:3], strict=True):
            require_equal(expected, found)
        scores = (batch, heads, queries, keys)
        require(broadcast_shapes(scores, *(x.shape for x in masks)) == scores, "the mask is larger than the scores")
        return query.dtype, (batch, heads, queries, value.shape[3])

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        query, key, value, *masks = inputs
        key, value = (x.repeat(self.gqa_group_size, 1) for x in (key, value))
        scores = query @ key.swapaxes(2, 3) * self.scale
        for mask, fill in self.with_fills(masks):
            scores = scores + mask if fill is None else np.where(mask, scores, fill)
        weights = Softmax(3).evaluate(sizes, scores)
        if self.zero_masked_rows:
            weights = np.where(np.isneginf(scores).all(3, keepdims=True), 0, weights)
        return (np.nan_to_num(weights) if self.zero_nan else weights) @ value

    def cost(self, node: Node) -> Dim:
        query, key = node.inputs[:2]
        return 2 * (query.size + node.size) * key.shape[2]

    def decompose(self, *inputs: Node) -> Node:
        query, key, value, *masks = inputs
        key, value = (repeat_each(x, 1, self.gqa_group_size) for x in (key, value))
        scores = mul(matmul(query, Transpose((0, 1, 3, 2))(key)), self.scale)
        weights = Softmax(3)(self.masked(scores, masks))
        result = matmul(nan_to_zero(weights) if self.zero_nan else weights, value)
        return self.zero_where_fully_masked(result, masks) if self.zero_masked_rows else result
