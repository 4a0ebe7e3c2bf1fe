"""Which outputs hold class scores, along which axis, and how often their top class changes.

A model file does not say, and the gate also judges other engines, so all of this is read from names and values.
"""

import math
from collections.abc import Collection, Sequence

import numpy as np

from palmtop.accuracy.parts import Values

FEW_VALUES = 16
"""An output with up to this many values for an input is taken to hold class scores, whatever its name."""

NEAR_TIE = 0.1
"""In standard deviations of the fp32 scores: about twice the RMS error (0.045) that the gate's mean allows."""

SMOOTHER_BY = 0.25
"""An axis whose neighbouring values correlate this much more than another's runs through space or time."""

_CLASS_WORDS = ("logit", "prob", "class", "score")


def class_axis(name: str, references: Sequence[Values], token_axes: Collection[int] = ()) -> int | None:
    """The axis of the classes, which is the last or the one after the batch, or None if the output has no classes."""
    is_named = any(word in name.lower() for word in _CLASS_WORDS)
    if not references or not (is_named or all(reference.size <= FEW_VALUES for reference in references)):
        return None
    example = max(references, key=np.size)
    if not example.ndim:
        return None
    last = example.ndim - 1
    axis = last if last < 2 or 1 in token_axes else _first_or_last(example, references)
    return axis if example.shape[axis] > 1 else None


def top_class_changes(actual: Values, expected: Values, axis: int, deviations: Values) -> int:
    """Count the changes of top class that are not near ties. `deviations` has each fp32 score's standard deviation."""
    if not expected.size:
        return 0
    best, chosen = (scores.argmax(axis, keepdims=True) for scores in (expected, actual))
    tolerance = NEAR_TIE * np.take_along_axis(deviations, best, axis)
    best_score, chosen_score = (np.take_along_axis(expected, index, axis) for index in (best, chosen))
    return int((chosen_score < best_score - tolerance).sum())


def _first_or_last(example: Values, references: Sequence[Values]) -> int:
    """Choose between the axis after the batch and the last, by the first test that tells them apart.

    The number of classes is fixed, probabilities sum to 1 along them, and neighbouring classes are less alike than
    neighbouring pixels or moments.
    """
    first, last = 1, example.ndim - 1
    for fits in (
        [len({reference.shape[axis] for reference in references}) == 1 for axis in (first, last)],
        [_is_distribution(example, axis) for axis in (first, last)],
    ):
        if fits[0] != fits[1]:
            return first if fits[0] else last

    if min(example.shape[first], example.shape[last]) > 2:
        difference = _smoothness(example, last) - _smoothness(example, first)
        if abs(difference) > SMOOTHER_BY:
            return first if difference > 0 else last

    if example.ndim == 3:
        return last
    # A picture's sides are about equally long. ONNX puts the channels first, so that wins unless it is clearly wrong.
    if_first, if_last = _elongation(example.shape[2:]), _elongation(example.shape[1:-1])
    return last if if_first > 1.5 * if_last or if_first > if_last == 1 else first


def _is_distribution(scores: Values, axis: int) -> bool:
    """Whether the values along the axis are probabilities, or their logarithms."""
    with np.errstate(all="ignore"):
        forms = scores.astype(np.float64), np.exp(scores, dtype=np.float64)
        return any(np.allclose(form.sum(axis), 1, atol=1e-3) for form in forms)


def _smoothness(scores: Values, axis: int) -> float:
    """The correlation of neighbours along the axis, once the offsets that whole rows or columns share are removed."""
    values = np.nan_to_num(scores.astype(np.float64), posinf=0, neginf=0)
    for along in (1, values.ndim - 1):
        values -= values.mean(along, keepdims=True)
    variance = values.var()
    return float(1 - np.square(np.diff(values, axis=axis)).mean() / (2 * variance)) if variance else 0.0


def _elongation(sides: Sequence[int]) -> float:
    return max(sides) / min(sides) if min(sides) else math.inf
