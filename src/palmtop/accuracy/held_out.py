"""Which inputs `auto` chooses on, and which are kept from it, so that its figures come from inputs it never saw."""

from collections.abc import Sequence

from palmtop.accuracy.agreement import Agreement
from palmtop.accuracy.gate import Criteria, Gate, Tensors, count_inputs

SEARCHED, HELD_OUT = slice(0, None, 2), slice(1, None, 2)
"""Alternate inputs, so that the halves of a sorted set are alike."""


def judge(
    inputs: Sequence[Tensors],
    outputs: Sequence[Tensors],
    references: Sequence[Tensors],
    real: bool,
    criteria: Criteria,
    *,
    chosen_by_auto: bool,
) -> Agreement:
    """The gate's verdict on all the inputs or, for precisions that `auto` chose with them, on the held-out half."""
    if not chosen_by_auto or not inputs[HELD_OUT]:  # A single input has no halves.
        return Gate(inputs, references, real, criteria).judge(outputs)
    gate = Gate(inputs[HELD_OUT], references[HELD_OUT], real, criteria)
    return gate.judge(outputs[HELD_OUT], count_inputs(inputs[SEARCHED]))
