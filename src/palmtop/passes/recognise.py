"""Finds softmax, LayerNorm, GELU and linear layers where a model builds them from primitive ops.

Each rule checks every axis and constant of its pattern, and leaves alone whatever only looks alike.
A LayerNorm or Linear starts with neutral parameters. `absorb` then folds in the gamma, beta or bias that follows it.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from palmtop.graph import Node, constant, ops
from palmtop.passes.fold import folded
from palmtop.passes.matching import either_order, keeps_rows, reshaped, uniform

Polynomial: TypeAlias = Mapping[tuple[int, ...], float]
"""The coefficient of each product of variables. A product lists the variables' numbers: (0, 0, 1) is x * x * y."""

TOLERANCE = 1e-5  # models write GELU's constants to as few as six digits
GELU_ARGUMENTS: Mapping[object, Polynomial] = {
    ops.erf: {(0,): math.sqrt(0.5)},
    ops.tanh: {(0,): math.sqrt(2 / math.pi), (0, 0, 0): math.sqrt(2 / math.pi) * 0.044715},
}
"""For each form of GELU, the argument of its erf or tanh, as a polynomial in x."""


def recognise_softmax(node: Node) -> Node | None:
    """`exp(x - max(x)) / sum(exp(x - max(x)))`, with both reductions over the same single axis."""
    if node.op != ops.div:
        return None
    weights, total = node.inputs
    if weights.op != ops.exp or weights.inputs[0].op != ops.sub or total.inputs != (weights,):
        return None
    x, peak = weights.inputs[0].inputs
    match total.op, peak.op:
        case ops.Reduce(ops.add, (axis,)), ops.Reduce(ops.maximum, axes) if axes == (axis,) and peak.inputs == (x,):
            return ops.Softmax(axis)(x)
    return None


def recognise_layer_norm(node: Node) -> Node | None:
    """`(x - mean(x)) / sqrt(mean((x - mean(x))²) + epsilon)`, with both means over the last axis."""
    quotient = _as_quotient(node)
    if not quotient:
        return None
    centred, deviation = quotient
    if centred.op != ops.sub or deviation.op != ops.sqrt:
        return None
    x, centre = centred.inputs
    if _operand_of_mean(centre) is not x or x.shape != node.shape:
        return None
    for variance, addend in either_order(deviation.inputs[0], ops.add):
        square, epsilon = _operand_of_mean(variance), uniform(addend)
        if square and (square.op, square.inputs) == (ops.mul, (centred, centred)) and epsilon is not None:
            return ops.LayerNorm(epsilon)(x, _filled_vector(1, x), _filled_vector(0, x))
    return None


def _as_quotient(node: Node) -> tuple[Node, ...] | None:
    """`(a, b)` if `node` is `a / b` or `a * (1 / b)`."""
    for x, other in either_order(node, ops.mul):
        if other.op == ops.div and uniform(other.inputs[0]) == 1:
            return x, other.inputs[1]
    return node.inputs if node.op == ops.div else None


def _operand_of_mean(node: Node) -> Node | None:
    """`x`, if `node` is its mean over the last axis."""
    if node.op != ops.div:
        return None
    total, count = node.inputs
    is_mean = total.op == ops.Reduce(ops.add, (total.rank - 1,)) and uniform(count) == total.inputs[0].shape[-1]
    return total.inputs[0] if is_mean else None


def _filled_vector(value: float, like: Node) -> Node:
    """A constant vector as long as the last axis of `like`."""
    length = like.shape[-1]
    assert isinstance(length, int)
    return constant(np.full(length, value, like.dtype))


def recognise_gelu(node: Node) -> Node | None:
    """`x / 2 * (1 + erf(x / √2))` or its tanh form, however the products are grouped."""
    if node.op not in (ops.mul, ops.div, ops.add) or node.dtype.kind != "f":
        return None
    nearby = _arithmetic_operands(node, depth=4)
    for gate in nearby:
        if gate.op not in GELU_ARGUMENTS:
            continue
        for x in nearby:
            if (
                x.shape == node.shape
                and _is_close(_as_polynomial(gate.inputs[0], [x]), GELU_ARGUMENTS[gate.op])
                and _is_close(_as_polynomial(node, [x, gate]), {(0,): 0.5, (0, 1): 0.5})
            ):
                return ops.Gelu(approximate=gate.op == ops.tanh)(x)
    return None


def _arithmetic_operands(node: Node, depth: int) -> list[Node]:
    """The nodes that `node` is computed from by at most `depth` levels of multiplication, division and addition."""
    if not depth or node.op not in (ops.mul, ops.div, ops.add):
        return []
    return list(dict.fromkeys(found for x in node.inputs for found in (x, *_arithmetic_operands(x, depth - 1))))


def _as_polynomial(node: Node, variables: Sequence[Node], depth: int = 6) -> Polynomial | None:
    """Expand `node` into a polynomial in `variables`, or return None if it is not one."""
    if node in variables:
        return {(variables.index(node),): 1}
    if (number := uniform(node)) is not None:
        return {(): number}
    if not depth or node.op not in (ops.mul, ops.div, ops.add):
        return None
    left = _as_polynomial(node.inputs[0], variables, depth - 1)
    right = left and _as_polynomial(node.inputs[1], variables, depth - 1)
    if not left or not right:
        return None
    if node.op == ops.add:
        terms = [*left.items(), *right.items()]
    elif node.op == ops.mul:
        terms = [(tuple(sorted(ours + theirs)), a * b) for ours, a in left.items() for theirs, b in right.items()]
    elif list(right) == [()] and right[()]:
        terms = [(product, coefficient / right[()]) for product, coefficient in left.items()]
    else:
        return None
    total: dict[tuple[int, ...], float] = defaultdict(float)
    for product, coefficient in terms:
        total[product] += coefficient
    return total


def _is_close(found: Polynomial | None, wanted: Polynomial) -> bool:
    if found is None or found.keys() != wanted.keys():
        return False
    return all(math.isclose(found[product], wanted[product], rel_tol=TOLERANCE) for product in wanted)


def recognise_linear(node: Node) -> Node | None:
    """Replace a float matrix product with a constant on the right by a Linear."""
    if node.op != ops.matmul or node.dtype.kind != "f":
        return None
    x, matrix = node.inputs
    if not matrix.is_constant or matrix.rank != 2 or matrix.size == 0:
        return None
    return ops.Linear()(x, folded(ops.Transpose((1, 0))(matrix)), _filled_vector(0, node))


def linear_before_reshape(node: Node) -> Node | None:
    """Move a Linear in front of a reshape that keeps the last axis. A Linear accepts any leading axes."""
    if not isinstance(node.op, ops.Linear) or node.op.epilogue.terms:
        return None
    rows, *parameters = node.inputs
    if not keeps_rows(rows):
        return None
    return reshaped(node.op(rows.inputs[0], *parameters, name=node.name), node.shape)


RULES = (recognise_softmax, recognise_layer_norm, recognise_gelu, recognise_linear, linear_before_reshape)
