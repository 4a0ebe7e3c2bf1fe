"""A model as the lists that are given to NNAPI, with dimensions in terms of the model's symbolic sizes."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from palmtop.backends.guards import Guard
    from palmtop.graph import Shape

OPERATIONS = {
    "ABS": 38, "ADD": 0, "BATCH_MATMUL": 102, "CAST": 45, "CONCATENATION": 2, "CONV_2D": 3, "DEPTHWISE_CONV_2D": 4,
    "DIV": 30, "EQUAL": 48, "EXP": 49, "FLOOR": 8, "FULLY_CONNECTED": 9, "GATHER": 51, "GROUPED_CONV_2D": 55,
    "HARD_SWISH": 99, "LESS": 58, "LOG": 60, "LOGISTIC": 14, "MAXIMUM": 65, "MAX_POOL_2D": 17, "MEAN": 31,
    "MINIMUM": 66, "MUL": 18, "NEG": 67, "POW": 70, "REDUCE_MAX": 77, "REDUCE_SUM": 80, "RESHAPE": 22, "SELECT": 84,
    "SIN": 85, "SOFTMAX": 25, "SQRT": 88, "STRIDED_SLICE": 35, "SUB": 36, "TANH": 28, "TILE": 89, "TRANSPOSE": 37,
}  # fmt: skip
"""Every operation that a plan may hold, with its `OperationCode`."""

LEVELS = {3: 29, 4: 30, 6: 1000006}
"""The feature levels at which a plan can change, with their `FeatureLevelCode`.

Level 4 brings HARD_SWISH, and level 6 BATCH_MATMUL. The first plan keeps to the operations of levels 1 and 2 where it
can, so an older driver still takes a convolutional network.
"""

MAX_RANK = 4


class OperandCode(IntEnum):
    """NNAPI's `OperandCode`."""

    FLOAT32 = 0
    INT32 = 1
    TENSOR_FLOAT32 = 3
    TENSOR_INT32 = 4
    BOOL = 6
    TENSOR_BOOL8 = 9


class Operand(NamedTuple):
    """A tensor or a scalar. A constant has either up to `MAX_RANK` `values`, or an `offset` in the weights."""

    type: OperandCode
    shape: Shape
    values: Shape = ()
    offset: int | None = None


class Operation(NamedTuple):
    name: str
    inputs: tuple[int, ...]  # indices among the plan's operands
    output: int
    layer: str  # the model's own name for what it came from


class Port(NamedTuple):
    """An operand that the runtime fills or reads. `tensor` is an index among the model's inputs or outputs.

    An input without one is filled with 0, 1, 2 and so on. An output without one is there only for its guard.
    """

    operand: int
    tensor: int | None
    guard: Guard | None


class NnapiPlan(NamedTuple):
    operands: tuple[Operand, ...]
    operations: tuple[Operation, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
