"""The ways in which sentence-transformers turns the states of a text's tokens into one vector."""

from collections.abc import Callable, Mapping

import numpy as np

from palmtop.graph import FLOAT32, Node, constant, ops

_TOKEN_AXIS = 1
_FLOAT_MAX = float(np.finfo(FLOAT32).max)


class Tokens:
    """The hidden states of a batch of texts, with a method for each way to pool them.

    Each method returns [batch, 1, width]. Padding may be on either side, and a row of only padding gives zeros.
    """

    def __init__(self, states: Node, attention_mask: Node) -> None:
        batch, length, _ = states.shape
        self._states = states
        self._is_padding = ops.equal(ops.Reshape((batch, length, 1))(attention_mask), 0)
        self._positions = ops.Reshape((1, length, 1))(ops.Cast(FLOAT32)(ops.Iota(length)()))
        self._is_real = self._masked(constant(1, FLOAT32), 0)

    def first(self) -> Node:
        return self._at(self._first_position())

    def last(self) -> Node:
        return self._at(_reduce_tokens(ops.maximum, self._masked(self._positions, -1)))

    def maximum(self) -> Node:
        maximum = _reduce_tokens(ops.maximum, self._masked(self._states, -_FLOAT_MAX))
        is_empty = ops.equal(_reduce_tokens(ops.add, self._is_real), 0)
        return ops.where(is_empty, constant(0, FLOAT32), maximum)

    def mean(self) -> Node:
        return self._weighted_sum(ops.div(self._is_real, _total_weight(self._is_real)))

    def sum_over_root_of_length(self) -> Node:
        return self._weighted_sum(ops.div(self._is_real, ops.sqrt(_total_weight(self._is_real))))

    def mean_weighted_by_position(self) -> Node:
        """The first real token has the weight 1, the next has 2, and so on."""
        weights = self._masked(ops.add(ops.sub(self._positions, self._first_position()), 1), 0)
        return self._weighted_sum(ops.div(weights, _total_weight(weights)))

    def _first_position(self) -> Node:
        return _reduce_tokens(ops.minimum, self._masked(self._positions, _FLOAT_MAX))

    def _at(self, position: Node) -> Node:
        return self._weighted_sum(ops.Cast(FLOAT32)(ops.equal(self._positions, position)))

    def _masked(self, values: Node, fill: float) -> Node:
        return ops.where(self._is_padding, constant(fill, FLOAT32), values)

    def _weighted_sum(self, weights: Node) -> Node:
        batch, length, _ = weights.shape
        return ops.matmul(ops.Reshape((batch, 1, length))(weights), self._states, name="pooling")


POOLINGS: Mapping[str, Callable[[Tokens], Node]] = {
    "cls": Tokens.first,
    "max": Tokens.maximum,
    "mean": Tokens.mean,
    "mean_sqrt_len_tokens": Tokens.sum_over_root_of_length,
    "weightedmean": Tokens.mean_weighted_by_position,
    "lasttoken": Tokens.last,
}


def _reduce_tokens(combine: ops.Elementwise, values: Node) -> Node:
    return ops.Reduce(combine, (_TOKEN_AXIS,))(values)


def _total_weight(weights: Node) -> Node:
    """The sum of the weights, and at least 1. They are whole numbers, so that changes only a row of padding."""
    return ops.maximum(_reduce_tokens(ops.add, weights), 1)
