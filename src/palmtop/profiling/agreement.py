"""How close a model's outputs are to its fp32 outputs, and the gate that says whether that is close enough.

For one input and one output, agreement is `1 - mean((y - y32)²) / (2 * var(y32))` over real tokens. It is close to
the Pearson correlation when scale and offset are right, and lower when they are not.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, BeforeValidator, WithJsonSchema

from palmtop.profiling.units import count

GATE_MEAN = 0.999
GATE_WORST = 0.99
GATE_INPUTS = 30

FEW_VALUES = 16
"""Up to this many values say too little about their own spread, and use the variance over all inputs."""

NEAR_TIE = 0.1
"""In standard deviations of the fp32 scores: about twice the RMS error (0.045) that `GATE_MEAN` allows."""

MASK = "attention_mask"
_CLASS_WORDS = ("logit", "prob", "class", "score")

Tensors: TypeAlias = Mapping[str, ArrayLike]
_Values: TypeAlias = NDArray[np.float64]

# JSON has no NaN, so it is written as null and read back here.
Score: TypeAlias = Annotated[
    float,
    BeforeValidator(lambda value: math.nan if value is None else value),
    WithJsonSchema({"type": ["number", "null"]}),
]


class OutputAgreement(BaseModel, frozen=True):
    mean: Score
    worst: Score
    per_input: list[Score]
    """NaN where either side holds a NaN, or an infinity that the other does not."""
    top_class_changes: int | None
    """Changes of the top class that were not near ties. None unless the output holds class scores."""


class Agreement(BaseModel, frozen=True):
    mean: Score
    """The lowest mean of any output."""
    worst: Score
    """The lowest figure of any input and output."""
    passes_gate: bool
    failures: list[str]
    """Each condition of the gate that was not met."""
    real_inputs: bool
    num_inputs: int
    outputs: dict[str, OutputAgreement]


def measure_agreement(
    inputs: Sequence[Tensors], outputs: Sequence[Tensors], references: Sequence[Tensors], real: bool
) -> Agreement:
    """Compare any engine's `outputs` with the fp32 `references`, for every output that the references name.

    If the inputs have an `attention_mask`, each of its rows counts as one input and padding is left out.
    `real` says that the inputs are real texts or photographs. Generated ones never pass the gate.
    """
    if not len(inputs) == len(outputs) == len(references) > 0:
        raise ValueError("agreement needs at least one input, with one output and one reference for each")
    masks = _masks(inputs)
    num_inputs = len(inputs) if masks is None else sum(int(mask.any(axis=1).sum()) for mask in masks)
    figures = {
        name: _compare(name, [output[name] for output in outputs], [output[name] for output in references], masks)
        for name in references[0]
    }
    failures = [failure for name, figure in figures.items() for failure in _failures(name, figure)]
    if not real:
        failures.append("the inputs were generated, and only real ones count")
    elif num_inputs < GATE_INPUTS:
        failures.append(f"it needs {GATE_INPUTS} real inputs, and had {num_inputs}")
    return Agreement(
        mean=float(np.min([figure.mean for figure in figures.values()])),
        worst=float(np.min([figure.worst for figure in figures.values()])),
        passes_gate=not failures,
        failures=failures,
        real_inputs=real,
        num_inputs=num_inputs,
        outputs=figures,
    )


def _failures(name: str, figure: OutputAgreement) -> list[str]:
    if math.isnan(figure.worst):
        return [f"{name} is not finite"]
    conditions = {
        f"{name} has mean {figure.mean:.5f}, under {GATE_MEAN}": figure.mean < GATE_MEAN,
        f"{name} has worst {figure.worst:.5f}, under {GATE_WORST}": figure.worst < GATE_WORST,
        f"{name} changes its top class {count(figure.top_class_changes or 0, 'time')}": bool(figure.top_class_changes),
    }
    return [failure for failure, failed in conditions.items() if failed]


def _masks(inputs: Sequence[Tensors]) -> list[NDArray[np.bool_]] | None:
    if not all(MASK in given and np.ndim(given[MASK]) == 2 for given in inputs):
        return None
    return [np.asarray(given[MASK]) != 0 for given in inputs]


def _per_input(batches: Sequence[ArrayLike], masks: Sequence[NDArray[np.bool_]] | None) -> list[_Values]:
    """One output's values for each input, without padding. The shapes tell whether it has rows and tokens."""
    arrays = [np.asarray(batch).astype(np.float64) for batch in batches]

    def shares_axes(axes: int) -> bool:
        return all(array.shape[:axes] == mask.shape[:axes] for array, mask in zip(arrays, masks or (), strict=True))

    if masks is None or not shares_axes(1):
        return arrays
    has_tokens = shares_axes(2)
    return [
        row[real] if has_tokens else row
        for array, mask in zip(arrays, masks, strict=True)
        for row, real in zip(array, mask, strict=True)
        if real.any()
    ]


def _compare(
    name: str, outputs: Sequence[ArrayLike], references: Sequence[ArrayLike], masks: Sequence[NDArray[np.bool_]] | None
) -> OutputAgreement:
    for output, reference in zip(outputs, references, strict=True):
        if np.shape(output) != np.shape(reference):
            raise ValueError(f"{name} has shape {np.shape(output)}, and its reference {np.shape(reference)}")
    actuals, expecteds = _per_input(outputs, masks), _per_input(references, masks)
    overall = _variance(np.concatenate([np.empty(0), *(expected.ravel() for expected in expecteds)]))
    variances = [(_variance(expected) if expected.size > FEW_VALUES else 0) or overall for expected in expecteds]
    cases = list(zip(actuals, expecteds, variances, strict=True))
    scores = [_score(*case) for case in cases]
    return OutputAgreement(
        mean=float(np.mean(scores)) if scores else 1.0,
        worst=float(np.min(scores, initial=1.0)),
        per_input=scores,
        top_class_changes=sum(_top_class_changes(*case) for case in cases) if _holds_classes(name, expecteds) else None,
    )


def _variance(values: _Values) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.var()) if finite.size else 0.0


def _score(actual: _Values, expected: _Values, variance: float) -> float:
    differ = actual != expected  # Equal infinities, such as masked logits, agree. A NaN equals nothing.
    if not differ.any():
        return 1.0
    error = float(np.square(actual[differ] - expected[differ]).sum()) / max(int(np.isfinite(expected).sum()), 1)
    if not math.isfinite(error):
        return math.nan
    return 1 - error / (2 * variance) if variance else 0.0


def _holds_classes(name: str, values: Sequence[NDArray[Any]]) -> bool:
    """A graph does not say which outputs are class scores, so go by the name or by a handful of values an input."""
    if not any(value.ndim and value.shape[-1] > 1 for value in values):
        return False
    return any(word in name.lower() for word in _CLASS_WORDS) or all(value.size <= FEW_VALUES for value in values)


def _top_class_changes(actual: _Values, expected: _Values, variance: float) -> int:
    if not expected.size:
        return 0
    chosen = np.take_along_axis(expected, actual.argmax(axis=-1, keepdims=True), axis=-1)
    return int((chosen < expected.max(axis=-1, keepdims=True) - NEAR_TIE * math.sqrt(variance)).sum())
