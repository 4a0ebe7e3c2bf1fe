"""Judges one output against its reference: as a whole, part by part, and slice by slice."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import cache

import numpy as np

from palmtop.accuracy.agreement import OutputAgreement, Scores, SliceAgreement
from palmtop.accuracy.classes import FEW_VALUES, class_axis, top_class_changes
from palmtop.accuracy.parts import Part, Values

ROUNDING = 1e-6
"""In a part or a slice, an error of this share of the value is fp32's own rounding, however little the values vary."""

MIN_PART_SHARE = 0.01
"""A smaller part, such as one idle channel of an embedding, is held only to the limits for slices."""


class Reference:
    """The fp32 values of one output, with an array for each input. What depends on them alone is worked out once."""

    def __init__(
        self, name: str, values: Sequence[Values], token_axes: Collection[int], load_labels: Callable[[], Sequence[str]]
    ) -> None:
        self._whole = Part.whole(name, values)
        self._load_labels = cache(load_labels)
        self._parts = self._whole.split()
        self._class_axis = class_axis(name, values, token_axes)
        self._variances = {part: _variances(part) for part in (self._whole, *self._parts)}

    def compare(self, actuals: Sequence[Values]) -> OutputAgreement:
        pairs = list(zip(actuals, self._whole.references, strict=True))
        scores = [_score(*pair, variance) for pair, variance in zip(pairs, self._variances[self._whole], strict=True)]
        whole = summarise(scores)
        if math.isnan(whole.worst):
            return OutputAgreement(**dict(whole), top_class_changes=None)
        errors = [_squared_errors(*pair) for pair in pairs]
        return OutputAgreement(
            **dict(whole),
            top_class_changes=self._top_class_changes(actuals),
            parts={part.name: self._score_part(part, errors) for part in self._hidden_parts()},
            slices=self._score_slices(errors),
        )

    def _hidden_parts(self) -> list[Part]:
        """The parts that get figures of their own. A minority of large values already decides the whole's figure."""
        *smaller, largest = self._parts
        hidden = self._parts if smaller and 2 * largest.size >= self._whole.size else smaller
        return [part for part in hidden if part.size >= MIN_PART_SHARE * self._whole.size]

    def _score_part(self, part: Part, errors: Sequence[Values]) -> Scores:
        cases = zip(errors, part.masks, self._variances[part], strict=True)
        means = [(float(error[mask].mean()) if mask.any() else 0.0, variance) for error, mask, variance in cases]
        return summarise([float(_agreement(error, variance)) for error, variance in means])

    def _score_slices(self, errors: Sequence[Values]) -> SliceAgreement | None:
        medians, worsts = [], []
        for part in self._parts:
            for axis, count, _, variance, judged in part.axes:
                scores = _agreement(part.sum_along(axis, iter(errors))[judged] / count[judged], variance[judged])
                index = int(np.flatnonzero(judged)[scores.argmin()])
                medians.append((max(float(np.median(scores)), -1.0), part.slice_name(axis, "i")))
                worsts.append((max(float(scores.min()), -1.0), part.slice_name(axis, index) + self._label(axis, index)))
        if not medians:
            return None
        (median, median_of), (worst, worst_slice) = min(medians), min(worsts)
        return SliceAgreement(median=median, median_of=median_of, worst=worst, worst_slice=worst_slice)

    def _label(self, axis: int, index: int) -> str:
        """The model's own name for a class, in brackets."""
        labels = self._load_labels() if axis == self._class_axis else ()
        lengths = {reference.shape[axis] for reference in self._whole.references}
        return f" ({labels[index]})" if lengths == {len(labels)} else ""

    def _top_class_changes(self, actuals: Sequence[Values]) -> int | None:
        if self._class_axis is None:
            return None
        changes = 0
        for number, (actual, expected) in enumerate(zip(actuals, self._whole.references, strict=True)):
            # A masked class must not widen what counts as a near tie between the others.
            whole = self._variances[self._whole][number]
            deviations = np.full(expected.shape, math.sqrt(whole))
            for part in self._parts:
                deviations[part.masks[number]] = math.sqrt(min(self._variances[part][number], whole))
            changes += top_class_changes(actual, expected, self._class_axis, deviations)
        return changes


def summarise(scores: list[float]) -> Scores:
    return Scores(mean=float(np.mean(scores)) if scores else 1.0, worst=np.min(scores, initial=1.0), per_input=scores)


def _variances(part: Part) -> list[float]:
    """The variance of each input's values. An input with too few values to tell gets the variance over all inputs."""
    moments = [(values.size, values.mean(), values.var()) if values.size else (0, 0, 0) for values in part.values()]
    if not part.size:
        return [0.0] * len(moments)
    counts, means, variances = np.array(moments, np.float64).T
    overall = np.average(variances + np.square(means - np.average(means, weights=counts)), weights=counts)
    return [float(variance if count > FEW_VALUES and variance else overall) for count, _, variance in moments]


def _score(actual: Values, expected: Values, variance: float) -> float:
    """The agreement of one input's whole output, or NaN if a value that is not finite differs."""
    differ = actual != expected  # Equal infinities, such as masked logits, agree. A NaN equals nothing.
    differences = np.subtract(actual[differ], expected[differ], dtype=np.float64)
    error = float(np.square(differences).sum()) / max(int(np.isfinite(expected).sum()), 1)
    return float(_agreement(error, variance)) if math.isfinite(error) else math.nan


def _squared_errors(actual: Values, expected: Values) -> Values:
    with np.errstate(invalid="ignore"):  # Infinities are in no part.
        differences = np.abs(np.subtract(actual, expected, dtype=np.float64))
        return np.where(differences > ROUNDING * np.abs(expected, dtype=np.float64), np.square(differences), 0)


def _agreement(error: float | Values, variance: float | Values) -> Values:
    """Turn a mean squared error into agreement. Where the reference is constant, any error gives 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.equal(variance, 0), np.equal(error, 0), 1 - np.divide(error, 2 * variance))
