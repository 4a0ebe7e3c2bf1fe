"""Turns a case into a graph, with its inputs, the work that it takes, and its expected result."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from palmtop.graph import FLOAT32, Array, Graph, Input, Node, constant, interpret, ops
from palmtop.graph.dims import fixed
from palmtop.profiling.bench.cases import Case, shapes

RESULT = "y"
PERIOD = 65521
"""The inputs of an elementwise case repeat with this period, so that NumPy can check every element quickly.

It is prime, so that an element misplaced by any usual stride shows up as an error.
"""
TOLERANCES = {"fp32": 2e-4, "fp16": 0.02, "bf16": 0.05, "int8": 0.15, "int4": 0.8}
"""The largest error allowed in any element, relative to the result's root mean square. A misplaced one errs by ~1."""
WEIGHT_BITS = {"fp32": 32, "fp16": 16, "bf16": 16, "int8": 8, "int4": 4}

_POINTWISE: Mapping[str, Callable[..., Node]] = {
    "add": ops.add,
    "sub": ops.sub,
    "mul": ops.mul,
    "div": ops.div,
    "relu": ops.relu,
    "gelu": ops.Gelu(),
    "swish": ops.silu,
    "tanh": ops.tanh,
    "sigmoid": ops.sigmoid,
}
_COMBINERS = {"sum": ops.add, "max": ops.maximum, "min": ops.minimum}


@dataclass(frozen=True)
class Problem:
    case: Case

    @property
    def is_product(self) -> bool:
        return self.case.group in ("matmul", "conv2d")

    @property
    def has_weights(self) -> bool:
        return self.case.op == "linear" or self.case.group == "conv2d"

    @cached_property
    def operands(self) -> list[Array]:
        """The inputs, and then the weights if there are any."""
        first, *others = shapes(self.case)[:-1]
        if self.case.op in _POINTWISE:
            return [_repeating(first, number) for number in range(1 + len(others))]
        rng = np.random.default_rng(1)
        return [_random(first), *(rng.standard_normal(shape, np.float32) / 16 for shape in others)]

    @cached_property
    def inputs(self) -> dict[str, Array]:
        return {f"x{i}": array for i, array in enumerate(self.operands[: len(self.graph.inputs)])}

    @cached_property
    def graph(self) -> Graph:
        given = shapes(self.case)[: 1 if self.has_weights else -1]
        inputs = tuple(Input(f"x{i}", FLOAT32, shape)() for i, shape in enumerate(given))
        return Graph(inputs, {RESULT: self._result(*inputs)})

    @property
    def operations(self) -> int:
        """The operation count: two for each multiply-add in a matmul or convolution, otherwise one for each element."""
        result = self.graph.outputs[RESULT]
        return fixed(result.op.cost(result)) if self.is_product else math.prod(shapes(self.case)[0])

    def traffic(self, precision: str) -> tuple[int, int]:
        """Return the bytes read and the bytes written, each counted once. Only weights are in the lower precisions."""
        *operands, result = map(math.prod, shapes(self.case))
        weights = operands.pop() * WEIGHT_BITS[precision] // 8 if self.has_weights else 0
        return FLOAT32.itemsize * sum(operands) + weights, FLOAT32.itemsize * result

    def error(self, result: Array) -> float:
        """Return the error to compare with `TOLERANCES`. It is infinite for a NaN or the wrong shape."""
        if result.shape != shapes(self.case)[-1]:
            return math.inf
        if self.case.op in _POINTWISE and result.size > PERIOD:
            expected = Problem(self.case._replace(sizes=(PERIOD,))).expected
        else:
            expected = self.expected.ravel()
        pieces = np.split(result.ravel(), range(expected.size, result.size, expected.size))
        worst = np.max([np.abs(piece - expected[: piece.size]).max() for piece in pieces])
        scale = max(np.sqrt(np.square(expected, dtype=np.float64).mean()), 0.1)  # A single result may be close to 0.
        return float(np.nan_to_num(worst / scale, nan=math.inf, posinf=math.inf))

    @cached_property
    def expected(self) -> Array:
        return interpret(self.graph, self.inputs)[RESULT]

    def _result(self, x: Node, *others: Node) -> Node:
        case = self.case
        result = shapes(case)[-1]
        if case.op in _POINTWISE:
            return _POINTWISE[case.op](x, *others)
        if case.group == "reduction":
            axes = tuple(axis for axis in range(x.rank) if case.option("axis", axis) == axis)
            return ops.mean(x, axes) if case.op == "mean" else ops.Reduce(_COMBINERS[case.op], axes)(x)
        if case.op == "matmul":
            return ops.matmul(x, *others)
        weight = constant(self.operands[1])
        bias = constant(np.linspace(-1, 1, result[-1]), FLOAT32)
        if case.op == "linear":
            return ops.Linear()(x, weight, bias)
        kernel_size = case.option("kernel", 3)
        stride = case.option("stride", 1)
        window = ops.Window(*(ops.WindowAxis(n, kernel_size, stride, pad_before=kernel_size // 2) for n in result[1:3]))
        return ops.Conv(window=window, groups=result[-1] if case.op == "depthwise" else 1)(x, weight, bias)


def graph_of(case: Case) -> Graph:
    return Problem(case).graph


@lru_cache(maxsize=1)  # cases that follow each other mostly share their inputs
def _random(shape: tuple[int, ...]) -> Array:
    """Return normal values with a mean above zero, so that their sum is far from zero."""
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    values += 0.25
    return values


@lru_cache(maxsize=2)
def _repeating(shape: tuple[int, ...], number: int) -> Array:
    """Return operand `number` of an elementwise case. The second stays away from zero, since it may be a divisor."""
    low, high = ((-6, 6), (0.5, 2))[number]
    return np.resize(np.random.default_rng(number).uniform(low, high, PERIOD).astype(FLOAT32), shape)
