"""Applies the gate's conditions to a model's outputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from palmtop.accuracy.agreement import (
    GATE_INPUTS,
    GATE_MEAN,
    GATE_MEDIAN_SLICE,
    GATE_WORST,
    GATE_WORST_SLICE,
    Agreement,
    OutputAgreement,
    Scores,
)
from palmtop.accuracy.outputs import Reference, summarise
from palmtop.accuracy.parts import Mask, Values
from palmtop.inputs import MASK
from palmtop.units import count

Tensors: TypeAlias = Mapping[str, ArrayLike]


class Measure(Protocol):
    """A condition beyond the gate's own, such as a task's or the user's. It sees all the inputs together."""

    @property
    def name(self) -> str: ...

    @property
    def limits(self) -> tuple[float, float]:
        """The minimum for the mean, and the minimum for any one input."""

    def scores(self, outputs: Sequence[Tensors], references: Sequence[Tensors]) -> list[float]:
        """A figure for each input, which is 1 where they agree fully."""


class Criteria(NamedTuple):
    """What is known about a model beyond its outputs."""

    measures: Sequence[Measure] = ()
    load_labels: Callable[[], Sequence[str]] = tuple  # the names of its classes


class Condition(NamedTuple):
    """A figure that must reach a limit. Both are at most 1."""

    subject: str  # the output, part, slice or measure
    statistic: str
    figure: float
    limit: float

    def __str__(self) -> str:
        return f"{self.subject} has {self.statistic} {self.figure:.5f}, under {self.limit}"


class Gate:
    """Holds the reference outputs of some inputs, against which it judges any number of other outputs.

    If the inputs have an `attention_mask`, each of its rows counts as one input and padding is left out.
    """

    def __init__(
        self, inputs: Sequence[Tensors], references: Sequence[Tensors], real: bool, criteria: Criteria | None = None
    ) -> None:
        if not len(inputs) == len(references) > 0:
            raise ValueError("agreement needs at least one input, with one output and one reference for each")
        self._references, self._real = references, real
        self._measures, load_labels = criteria or Criteria()
        self._masks = _masks(inputs)
        self.num_inputs = count_inputs(inputs)
        self._outputs = {}
        for name in references[0]:
            batches = [np.asarray(reference[name]) for reference in references]
            token_axes = [1] if _follows_tokens(batches, inputs) else []
            self._outputs[name] = Reference(name, self._per_input(batches), token_axes, load_labels)

    def judge(self, outputs: Sequence[Tensors], num_search_inputs: int = 0) -> Agreement:
        """Apply the gate. `num_search_inputs` counts further real inputs, on which `auto` chose, towards the 30."""
        if len(outputs) != len(self._references):
            raise ValueError("agreement needs at least one input, with one output and one reference for each")
        if mismatch := describe_mismatch(outputs, self._references):
            raise ValueError(mismatch)
        figures = {
            name: reference.compare(self._per_input([np.asarray(output[name]) for output in outputs]))
            for name, reference in self._outputs.items()
        }
        measures = {measure.name: summarise(measure.scores(outputs, self._references)) for measure in self._measures}
        failures = list(self._failures(figures, measures, self.num_inputs + num_search_inputs))
        judged = [scores for figure in figures.values() for scores in (figure, *figure.parts.values())]
        return Agreement(
            mean=float(np.min([scores.mean for scores in judged])),
            worst=float(np.min([scores.worst for scores in judged])),
            passes_gate=not failures,
            failures=failures,
            real_inputs=self._real,
            num_inputs=self.num_inputs,
            num_search_inputs=num_search_inputs,
            outputs=figures,
            measures=measures,
        )

    def conditions(self, outputs: Mapping[str, OutputAgreement], measures: Mapping[str, Scores]) -> Iterator[Condition]:
        """Every figure that has a limit."""
        for name, figure in outputs.items():
            for subject, scores in {name: figure, **figure.parts}.items():
                yield from _mean_and_worst(subject, scores, GATE_MEAN, GATE_WORST)
            if slices := figure.slices:
                yield Condition(slices.median_of, "median", slices.median, GATE_MEDIAN_SLICE)
                yield Condition(slices.worst_slice, "agreement", slices.worst, GATE_WORST_SLICE)
        for measure in self._measures:
            yield from _mean_and_worst(measure.name, measures[measure.name], *measure.limits)

    def _failures(
        self, outputs: Mapping[str, OutputAgreement], measures: Mapping[str, Scores], num_inputs: int
    ) -> Iterator[str]:
        for condition in self.conditions(outputs, measures):
            if condition.figure < condition.limit:
                yield str(condition)
        for name, scores in {**outputs, **measures}.items():
            if math.isnan(scores.worst):
                yield f"{name} is not finite"
        for name, output in outputs.items():
            if changes := output.top_class_changes:
                yield f"{name} changes its top class {count(changes, 'time')}"
        if not self._real:
            yield "the inputs were generated, and only real ones count"
        elif num_inputs < GATE_INPUTS:
            yield f"it needs {GATE_INPUTS} real inputs, and had {num_inputs}"

    def _per_input(self, batches: Sequence[Values]) -> list[Values]:
        """One output's values for each input, without padding. The shapes tell whether it has rows and tokens."""
        masks = self._masks
        if masks is None or not _share_axes(batches, masks, 1):
            return list(batches)
        has_tokens = _share_axes(batches, masks, 2)
        return [
            (row[real] if has_tokens else row)[None]
            for batch, mask in zip(batches, masks, strict=True)
            for row, real in zip(batch, mask, strict=True)
            if real.any()
        ]


def count_inputs(inputs: Sequence[Tensors]) -> int:
    masks = _masks(inputs)
    return len(inputs) if masks is None else sum(int(mask.any(axis=1).sum()) for mask in masks)


def describe_mismatch(outputs: Sequence[Tensors], references: Sequence[Tensors]) -> str | None:
    """Why these outputs cannot be compared value by value, if they cannot."""
    for output, reference in zip(outputs, references, strict=True):
        for name, expected in reference.items():
            if name not in output:
                return f"{name} is missing"
            if np.shape(output[name]) != np.shape(expected):
                return f"{name} has shape {np.shape(output[name])}, and its reference {np.shape(expected)}"
    return None


def _mean_and_worst(subject: str, scores: Scores, min_mean: float, min_worst: float) -> list[Condition]:
    return [Condition(subject, "mean", scores.mean, min_mean), Condition(subject, "worst", scores.worst, min_worst)]


def _masks(inputs: Sequence[Tensors]) -> list[Mask] | None:
    if not inputs or not all(MASK in given and np.ndim(given[MASK]) == 2 for given in inputs):
        return None
    return [np.asarray(given[MASK]) != 0 for given in inputs]


def _share_axes(batches: Sequence[Values], others: Sequence[Values], axes: int) -> bool:
    return all(batch.shape[:axes] == other.shape[:axes] for batch, other in zip(batches, others, strict=True))


def _follows_tokens(batches: Sequence[Values], inputs: Sequence[Tensors]) -> bool:
    """Whether an output starts with the batch and length of an input of token ids, or of their mask."""
    for name in inputs[0]:
        arrays = [np.asarray(given.get(name, ())) for given in inputs]
        if arrays[0].ndim == 2 and (arrays[0].dtype.kind != "f" or name == MASK) and _share_axes(batches, arrays, 2):
            return True
    return False
