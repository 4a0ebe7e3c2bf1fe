"""Checks a mix of precisions on a set of inputs, and says how much of the allowed error it uses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from palmtop.accuracy.agreement import GATE_WORST, Agreement
from palmtop.accuracy.auto.variations import vary_photographs
from palmtop.accuracy.gate import Condition, Criteria, Gate
from palmtop.backends.model import Model
from palmtop.inputs import Feed

TYPICAL_SHARE, WORST_SHARE = 0.7, 0.5
"""The search uses these shares of the error that the gate allows. The rest is left for inputs that it did not see."""

CHANGED_CLASS_LOAD = 1.5
"""A changed top class does not say by how much it failed, so it asks for a fair step back."""


class Result(NamedTuple):
    agreement: Agreement  # on the real inputs
    failures: list[str]  # on those, and on their varied copies
    load: float  # the error, as a multiple of what the search allows
    scores: list[float]  # the lowest figure of each of `Checks.all_feeds`, or nothing if feeds have several rows


class Checks:
    """Real inputs must pass the whole gate. Their darker, brighter and blurred copies must reach its worst figure."""

    def __init__(self, exact: Model, feeds: Sequence[Feed], num_other_inputs: int, criteria: Criteria) -> None:
        self._feeds, self._num_other_inputs = feeds, num_other_inputs
        references = [exact.run(feed) for feed in feeds]
        self._gate = Gate(feeds, references, real=True, criteria=criteria)
        self.obstacles = self._gate.judge(references, num_other_inputs).failures
        """Why even fp32 fails, if it does."""

        varied = [(feed, exact.run(feed)) for feed in vary_photographs(feeds)]
        varied = [(feed, outputs) for feed, outputs in varied if not any(np.isnan(y).any() for y in outputs.values())]
        self._varied = [feed for feed, _ in varied]
        self._varied_gate = Gate(self._varied, [outputs for _, outputs in varied], real=True) if varied else None

    @property
    def all_feeds(self) -> list[Feed]:
        return [*self._feeds, *self._varied]

    def check(self, model: Model) -> Result:
        agreement = self._gate.judge([model.run(feed) for feed in self._feeds], self._num_other_inputs)
        conditions = list(self._gate.conditions(agreement.outputs, agreement.measures))
        failures, scores = list(agreement.failures), _lowest_scores(agreement)
        if self._varied_gate:
            varied = self._varied_gate.judge([model.run(feed) for feed in self._varied])
            conditions.append(Condition("a darker, brighter or blurred photograph", "worst", varied.worst, GATE_WORST))
            scores += _lowest_scores(varied)
            if not varied.worst >= GATE_WORST:
                failures.append(str(conditions[-1]))
        load = max(*map(_load, conditions), CHANGED_CLASS_LOAD if failures else 0)
        return Result(agreement, failures, load, scores if len(scores) == len(self.all_feeds) else [])


def error(agreement: float) -> float:
    """At most 1, which is no likeness at all. A NaN counts as that."""
    return 1 - agreement if agreement > 0 else 1.0


def _load(condition: Condition) -> float:
    share = TYPICAL_SHARE if condition.statistic in ("mean", "median") else WORST_SHARE
    return error(condition.figure) / (share * (1 - condition.limit))


def _lowest_scores(agreement: Agreement) -> list[float]:
    every = [scores.per_input for output in agreement.outputs.values() for scores in (output, *output.parts.values())]
    complete = [scores for scores in every if len(scores) == agreement.num_inputs]
    return list(np.nan_to_num(complete).min(axis=0)) if complete else []
