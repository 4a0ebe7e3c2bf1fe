"""Folds a per-channel scale or offset, such as a bias or a batch norm, into the weights of the layer before it.

This is done only if the layer has no other user, since the layer would otherwise be computed twice.
"""

from collections.abc import Mapping

import numpy as np

from palmtop.graph import Graph, Node, ops, substitute
from palmtop.passes.fold import folded
from palmtop.passes.matching import keeps_rows, uniform
from palmtop.passes.signed_zeros import nodes_with_observed_zero_sign

_EXACT_ON_INTEGERS = (ops.add, ops.sub, ops.mul, ops.div, ops.neg, ops.absolute, ops.minimum, ops.maximum, ops.where)

MAX_SCALE = 1e12
"""A larger scale stays outside the layer: it could overflow the weights even though the scaled result is finite."""


def absorb_into_layers(graph: Graph) -> Graph:
    # Scaling the weights in position of the result changes the rounding, and can change the sign of a zero.
    must_stay_exact = _sensitive_to_rounding(graph) | nodes_with_observed_zero_sign(graph)

    def absorb(old: Node, new: Mapping[Node, Node]) -> Node | None:
        for position, operand in enumerate(old.inputs):
            layer = new[operand]
            if not isinstance(layer.op, ops.WeightedLayer | ops.LayerNorm) or graph.only_user(operand) is not old:
                continue
            if isinstance(layer.op, ops.WeightedLayer) and layer.op.epilogue.terms:
                continue
            if isinstance(old.op, ops.Reshape):
                feeds_pointwise = any(isinstance(user.op, ops.Pointwise) for user in graph.users[old])
                is_worth_it = feeds_pointwise or isinstance(layer.inputs[0].op, ops.Reshape)
                return _absorb_reshape(layer, old) if is_worth_it else None
            is_affine = old.op in (ops.add, ops.mul) or (old.op in (ops.sub, ops.div) and position == 0)
            if old.op in (ops.mul, ops.div) and old in must_stay_exact:
                return None
            if is_affine and old.shape == layer.shape:
                return _absorb_vector(layer, old, new[old.inputs[1 - position]])
        return None

    return substitute(graph, absorb)


def _sensitive_to_rounding(graph: Graph) -> set[Node]:
    """The nodes whose values go on to be floored, cast to integers, or compared with a number other than zero.

    A tiny error can change such a result. Scaling the weights would round each of them, and a mean of nine ones, for
    example, would no longer be exactly 1.
    """
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        is_truncated = node.op == ops.floor or (isinstance(node.op, ops.Cast) and node.dtype.kind in "iu")
        is_compared = node.op in (ops.equal, ops.less, ops.less_equal) and any(map(uniform, node.inputs))
        passes_on = node.op in _EXACT_ON_INTEGERS or isinstance(node.op, (ops.Cast, ops.Concat, *ops.VIEWS))
        if is_truncated or is_compared or (passes_on and node in found):
            found.update(node.inputs)
    return found


def _absorb_vector(layer: Node, user: Node, vector: Node) -> Node | None:
    """Fold `user` into `layer`, if `vector` is a constant that varies only along the last axis.

    `user` adds, subtracts, multiplies by or divides by the vector. For a LayerNorm, weight and bias are gamma and beta.
    """
    x, weight, bias = layer.inputs
    if not all(node.is_constant for node in (vector, weight, bias)) or any(dim != 1 for dim in vector.shape[:-1]):
        return None
    vector = folded(ops.Reshape((vector.size,))(vector))
    if user.op in (ops.mul, ops.div):
        magnitudes = np.abs(vector.load().astype(np.float64))
        is_safe = (
            magnitudes <= MAX_SCALE if user.op == ops.mul else (magnitudes >= 1 / MAX_SCALE) & (magnitudes < np.inf)
        )
        if layer.dtype.kind != "f" or not is_safe.all():
            return None
        column = folded(ops.Reshape((vector.size, *[1] * (weight.rank - 1)))(vector))
        weight = folded(user.op(weight, column))
    return layer.op(x, weight, folded(user.op(bias, vector)), name=layer.name)


def _absorb_reshape(layer: Node, reshape: Node) -> Node | None:
    """Move a reshape of a Linear's leading axes in front of the Linear.

    There it can merge with another reshape, and it no longer separates the layer from ops that could be its epilogue.
    """
    x, *parameters = layer.inputs
    if not isinstance(layer.op, ops.Linear) or not keeps_rows(reshape):
        return None
    return layer.op(ops.Reshape((*reshape.shape[:-1], x.shape[-1]))(x), *parameters, name=layer.name)
