"""The gate's limits, and its result as reports store it.

Agreement is `1 - mean((y - y32)²) / (2 * var(y32))` over some set of values. It is close to the Pearson correlation
when scale and offset are right, and lower when they are not.
"""

import math
from typing import Annotated, TypeAlias

from pydantic import BaseModel, BeforeValidator, WithJsonSchema

GATE_INPUTS = 30
GATE_MEAN = 0.999
GATE_WORST = 0.99

GATE_MEDIAN_SLICE = 0.997
GATE_WORST_SLICE = 0.98
"""A slice's variance leaves out the offsets between slices, so the same error gives it a lower figure.

Models that keep their answers have measured at least 0.9985 in the median channel and 0.986 in the worst. Those that
change them have measured at most 0.988 and 0.93.
"""

# JSON has no NaN, so it is written as null and read back here.
Score: TypeAlias = Annotated[
    float,
    BeforeValidator(lambda value: math.nan if value is None else value),
    WithJsonSchema({"type": ["number", "null"]}),
]


class Scores(BaseModel, frozen=True):
    mean: Score
    worst: Score
    per_input: list[Score]
    """NaN where either side holds a NaN, or an infinity that the other does not."""


class SliceAgreement(BaseModel, frozen=True):
    """Of the slices along one axis, each pooled over all inputs."""

    median: Score
    median_of: str
    """The slices that have the lowest median, such as `logits[:, i]`."""
    worst: Score
    worst_slice: str


class OutputAgreement(Scores, frozen=True):
    top_class_changes: int | None
    """Changes of the top class that were not near ties. None unless the output holds class scores."""
    parts: dict[str, Scores] = {}
    """The figures of values that much larger ones would hide, such as a detector's scores beside its boxes."""
    slices: SliceAgreement | None = None
    """None if the output has no axis with enough values along it."""


class Agreement(BaseModel, frozen=True):
    mean: Score
    """The lowest mean of any output, or part of one."""
    worst: Score
    """The lowest figure of any input, in any output or part of one."""
    passes_gate: bool
    failures: list[str]
    """Each condition of the gate that was not met."""
    real_inputs: bool
    num_inputs: int
    """The inputs that the figures come from."""
    num_search_inputs: int = 0
    """The other inputs, on which `auto` chose the precisions. They count towards the 30, but not in the figures."""
    outputs: dict[str, OutputAgreement]
    measures: dict[str, Scores] = {}
    """The figures of the task's or the user's own measures, by name."""
