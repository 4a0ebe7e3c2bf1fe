"""Checks a mix of precisions on a set of inputs, and says how much of the error budget it uses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from palmtop.accuracy.agreement import GATE_WORST, Agreement
from palmtop.accuracy.auto.variations import vary_photographs
from palmtop.accuracy.gate import Condition, Criteria, Gate
from palmtop.backends.model import Model
from palmtop.inputs import Feed

TYPICAL_SHARE = 0.7
WORST_SHARE = 0.5
"""The search's error budget is these shares of what the gate allows, which leaves a margin for unseen inputs."""

MIN_BUDGET_OF_A_FAILURE = 1.5
"""Some failures, such as a changed top class, have no size. They count as this, so that the search backs well off."""


class CheckResult(NamedTuple):
    agreement: Agreement  # on the real inputs
    failures: list[str]  # on those, and on their varied copies
    budget_used: float  # the error as a multiple of the search's budget: a mix is accepted up to 1
    scores: list[float]  # the lowest agreement of each of `Checks.all_feeds`; empty if feeds have several rows


class Checks:
    """The conditions that a mix must meet on one set of inputs, against the fp32 model's outputs.

    The real inputs must pass the whole gate. Darker, brighter and blurred copies of photographs need only reach the
    gate's limit for the worst input.
    """

    def __init__(self, exact: Model, feeds: Sequence[Feed], num_other_inputs: int, criteria: Criteria) -> None:
        self._feeds = feeds
        self._num_other_inputs = num_other_inputs  # those in the other half, which count towards the gate's minimum
        references = [exact.run(feed) for feed in feeds]
        self._gate = Gate(feeds, references, real=True, criteria=criteria)
        self.obstacles = self._gate.judge(references, num_other_inputs).failures
        """The reasons why even fp32 fails the gate on these inputs, such as there being too few."""

        varied = [(feed, exact.run(feed)) for feed in vary_photographs(feeds)]
        varied = [(feed, outputs) for feed, outputs in varied if not any(np.isnan(y).any() for y in outputs.values())]
        self._varied = [feed for feed, _ in varied]
        self._varied_gate = Gate(self._varied, [outputs for _, outputs in varied], real=True) if varied else None

    @property
    def all_feeds(self) -> list[Feed]:
        """The real feeds, followed by their varied copies."""
        return [*self._feeds, *self._varied]

    def check(self, model: Model) -> CheckResult:
        agreement = self._gate.judge([model.run(feed) for feed in self._feeds], self._num_other_inputs)
        conditions = list(self._gate.conditions(agreement.outputs, agreement.measures))
        failures = list(agreement.failures)
        scores = _lowest_scores(agreement)
        if self._varied_gate:
            varied = self._varied_gate.judge([model.run(feed) for feed in self._varied])
            conditions.append(Condition("a darker, brighter or blurred photograph", "worst", varied.worst, GATE_WORST))
            scores += _lowest_scores(varied)
            if not varied.worst >= GATE_WORST:
                failures.append(str(conditions[-1]))
        budget_used = max(*map(_budget_used, conditions), MIN_BUDGET_OF_A_FAILURE if failures else 0)
        return CheckResult(agreement, failures, budget_used, scores if len(scores) == len(self.all_feeds) else [])


def error_of(agreement: float) -> float:
    """Turn an agreement into an error from 0 to 1, where 1 means no likeness at all. NaN gives 1."""
    return 1 - agreement if agreement > 0 else 1.0


def _budget_used(condition: Condition) -> float:
    """The condition's error, as a multiple of what the search allows itself."""
    share = TYPICAL_SHARE if condition.statistic in ("mean", "median") else WORST_SHARE
    return error_of(condition.figure) / (share * (1 - condition.limit))


def _lowest_scores(agreement: Agreement) -> list[float]:
    """For each input, its lowest agreement over all outputs and their parts."""
    scored = [part for output in agreement.outputs.values() for part in (output, *output.parts.values())]
    complete = [part.per_input for part in scored if len(part.per_input) == agreement.num_inputs]
    return list(np.nan_to_num(complete).min(axis=0)) if complete else []
