"""Moves a scale or shift for each channel, such as a bias or a batch norm, into the layer before it.

A layer takes in only its one reader. With two, it would be computed twice.
"""

from collections.abc import Mapping

import numpy as np

from palmtop.graph import Graph, Node, ops, substitute
from palmtop.passes.fold import folded
from palmtop.passes.matching import keeps_rows, uniform
from palmtop.passes.signed_zeros import nodes_with_observed_zero_sign

_KEEPING_WHOLE = (ops.add, ops.sub, ops.mul, ops.div, ops.neg, ops.absolute, ops.minimum, ops.maximum, ops.where)

LARGEST_SCALE = 1e12  # times a weight, a larger one could overflow where it does not times the layer's result


def absorb_into_layers(graph: Graph) -> Graph:
    # Scaling the weights in place of the result changes the rounding, and can change the sign of a zero.
    must_stay_exact = _made_whole(graph) | nodes_with_observed_zero_sign(graph)

    def absorb(old: Node, new: Mapping[Node, Node]) -> Node | None:
        for place, operand in enumerate(old.inputs):
            layer = new[operand]
            if not isinstance(layer.op, ops.WeightedLayer | ops.LayerNorm) or graph.only_user(operand) is not old:
                continue
            if isinstance(layer.op, ops.WeightedLayer) and layer.op.epilogue.terms:
                continue
            if isinstance(old.op, ops.Reshape):
                feeds_pointwise = any(isinstance(user.op, ops.Pointwise) for user in graph.users[old])
                is_worth_it = feeds_pointwise or isinstance(layer.inputs[0].op, ops.Reshape)
                return _absorb_reshape(layer, old) if is_worth_it else None
            is_affine = old.op in (ops.add, ops.mul) or (old.op in (ops.sub, ops.div) and place == 0)
            if old.op in (ops.mul, ops.div) and old in must_stay_exact:
                return None
            if is_affine and old.shape == layer.shape:
                return _absorb_vector(layer, old, new[old.inputs[1 - place]])
        return None

    return substitute(graph, absorb)


def _made_whole(graph: Graph) -> set[Node]:
    """The nodes on their way to being floored, cast to integers or tested against a number other than zero.

    Scaling the weights would round each of them, and a mean of nine ones would no longer be exactly 1.
    """
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        is_cut = node.op == ops.floor or (isinstance(node.op, ops.Cast) and node.dtype.kind in "iu")
        is_tested = node.op in (ops.equal, ops.less, ops.less_equal) and any(map(uniform, node.inputs))
        passes_on = node.op in _KEEPING_WHOLE or isinstance(node.op, (ops.Cast, ops.Concat, *ops.VIEWS))
        if is_cut or is_tested or (passes_on and node in found):
            found.update(node.inputs)
    return found


def _absorb_vector(layer: Node, reader: Node, vector: Node) -> Node | None:
    """`layer` plus, minus, times or over a constant that varies only along the last axis."""
    x, factor, addend = layer.inputs
    if not all(node.is_constant for node in (vector, factor, addend)) or any(dim != 1 for dim in vector.shape[:-1]):
        return None
    vector = folded(ops.Reshape((vector.size,))(vector))
    if reader.op in (ops.mul, ops.div):
        sizes = np.abs(vector.load().astype(np.float64))
        is_tame = sizes <= LARGEST_SCALE if reader.op == ops.mul else (sizes >= 1 / LARGEST_SCALE) & (sizes < np.inf)
        if layer.dtype.kind != "f" or not is_tame.all():
            return None
        column = folded(ops.Reshape((vector.size, *[1] * (factor.rank - 1)))(vector))
        factor = folded(reader.op(factor, column))
    return layer.op(x, factor, folded(reader.op(addend, vector)), name=layer.name)


def _absorb_reshape(layer: Node, reshape: Node) -> Node | None:
    """A reshape of a Linear's leading axes moves before it, to join another or to make way for an epilogue."""
    x, *parameters = layer.inputs
    if not isinstance(layer.op, ops.Linear) or not keeps_rows(reshape):
        return None
    return layer.op(ops.Reshape((*reshape.shape[:-1], x.shape[-1]))(x), *parameters, name=layer.name)
