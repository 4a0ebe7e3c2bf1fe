"""Finds the fastest mix of precisions that passes the gate, in a handful of compilations.

The errors of separate layers add up almost linearly. So if the fastest mix fails, each layer's error is measured alone,
and the mixes are ranked from the fastest to the most exact by the sum of their errors. Only the few mixes that those
sums predict will pass are compiled and checked.

The search sees half of the inputs. The other half is held out: it can only accept or reject a mix, and it gives the
figures that are reported.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from palmtop.accuracy.agreement import Agreement
from palmtop.accuracy.auto.calibration import calibrate
from palmtop.accuracy.auto.checks import Checks
from palmtop.accuracy.auto.trials import LayerOption, Mix, Trial, Trials, speedup
from palmtop.accuracy.gate import Criteria, count_inputs
from palmtop.accuracy.held_out import HELD_OUT, SEARCHED
from palmtop.backends.backend import find_backend
from palmtop.backends.compilation import compile_graph
from palmtop.backends.cpu.native.estimates import estimate as estimate_for
from palmtop.backends.native.platforms import Platform
from palmtop.backends.settings import Settings
from palmtop.backends.signature import Signature
from palmtop.graph import Graph, Node, dims, ops
from palmtop.inputs import Feed
from palmtop.inputs.sizes import sizes_of
from palmtop.inputs.workload import evenly_spaced
from palmtop.machines.process import Progress
from palmtop.options import EXACT

MIN_SPEEDUP = 1.03
"""A smaller gain, for a layer or for the model, is within the noise and not worth any accuracy."""

RESERVE_ERRORS = (1 / 2, 1 / 5, 1 / 20)
"""If the held-out inputs reject the mix, more exact ones are tried, with these shares of its error."""

MAX_TRIALS = 4
CLOSE_ENOUGH = 0.8  # A mix that uses this share of the error budget leaves too little to gain by going on.
PROBED_INPUTS = 4  # on which each layer's own error is measured
TIMED_INPUTS = 3
BYTES_PER_WEIGHT = {EXACT: 4, "fp16": 2, "int8": 1}

Costs: TypeAlias = Mapping[Node, Mapping[str, float]]
"""What each layer costs in each precision that it could run in: seconds, or bytes of weights."""


class NoMixError(Exception):
    """No lower precision is both accurate enough and better. The message says why the model stays in fp32."""


class RankedMix(NamedTuple):
    mix: Mix
    error: float  # the sum of the errors that its layers cause alone


class SearchResult(NamedTuple):
    mix: Mix
    calibrations: Mapping[Node, ops.Calibration]
    agreement: Agreement  # on the held-out inputs


def search(
    graph: Graph,
    settings: Settings,
    feeds: Sequence[Feed],
    criteria: Criteria,
    progress: Progress,
    target: Platform | None = None,
) -> SearchResult:
    """Search an optimised graph on real `feeds`, or raise `NoMixError`.

    If the settings prefer a small model, the cost of a layer is the bytes of its weights instead of its seconds. For
    the CPU of a `target`, errors are still measured here, but speed is only estimated for that processor.
    """
    settings = settings._replace(no_optimize=True)
    signature = Signature.of(graph)
    smallest = settings.prefers_small
    searched, held_out = feeds[SEARCHED], feeds[HELD_OUT]
    sizes = [sizes_of(signature, feed) for feed in searched]
    backend = find_backend(settings.backend)
    is_estimated = target is not None and settings.backend == Settings().backend
    estimates = estimate_for(target, graph, sizes) if target and is_estimated else backend.estimate(graph, sizes)
    offered = backend.capabilities().precisions
    costs = _worthwhile(_weight_bytes(estimates, offered) if smallest else estimates)
    if not costs:
        raise NoMixError(f"no layer would be {'smaller' if smallest else 'faster'} in a lower precision")

    progress(f"Choosing precisions: running the inputs in {EXACT}")
    with compile_graph(graph, settings) as exact:
        checks = Checks(exact, searched, count_inputs(held_out), criteria)
        _refuse_obstacles(checks)
        if not held_out:
            raise NoMixError("the inputs fill only one batch, and a second is needed to check the choice on")
        final_checks = Checks(exact, held_out, count_inputs(searched), criteria)
        _refuse_obstacles(final_checks)

        progress("Choosing precisions: calibrating")
        trials = Trials(graph, settings, checks, calibrate(graph, settings, costs, searched))
        for trial in _Search(trials, costs, progress).candidates(tries_int4=smallest and "int4" in offered):
            progress("Choosing precisions: checking the mix on the held-out inputs")
            with trial.model:
                verdict = final_checks.check(trial.model)
                if verdict.failures:
                    continue
                if not smallest and not is_estimated:
                    gain = speedup(trial.model, exact, evenly_spaced(searched, TIMED_INPUTS))
                    if gain < MIN_SPEEDUP:
                        raise NoMixError(f"the best mix that passes the gate is no faster ({gain:.2f} times the speed)")
            return SearchResult(trial.mix, trials.calibrations_for(trial.mix), verdict.agreement)
    raise NoMixError(f"no faster mix passes the gate on the held-out inputs ({'; '.join(verdict.failures)})")


class _Search:
    """Proposes mixes. It sees only the searched half of the inputs."""

    def __init__(self, trials: Trials, costs: Costs, progress: Progress) -> None:
        self._trials = trials
        self._costs = costs
        self._progress = progress

    def candidates(self, tries_int4: bool) -> Iterator[Trial]:
        """Yield mixes that stay within the error budget, each more exact than the last.

        Raises `NoMixError` if there is none.
        """
        if tries_int4:  # It seldom passes, and measuring it layer by layer would take minutes.
            self._progress("Choosing precisions: trying int4")
            trial = self._trials.run(dict.fromkeys(self._costs, "int4"))
            if trial.result.budget_used <= 1:
                yield trial
        rank, best = (0, self._fastest) if self._fastest.result.budget_used <= 1 else self._back_off()
        yield best
        best_error = self._ranked[rank].error
        for share in RESERVE_ERRORS:
            later = range(rank + 1, len(self._ranked))
            rank = next((rank for rank in later if self._ranked[rank].error <= share * best_error), len(self._ranked))
            if rank < len(self._ranked):
                trial = self._trials.run(self._ranked[rank].mix)
                if trial.result.budget_used <= 1:
                    yield trial

    @cached_property
    def _fastest(self) -> Trial:
        """The trial of the cheapest precision for every layer."""
        self._progress("Choosing precisions: trying the cheapest for each layer")
        return self._trials.run(_cheapest(self._costs))

    @cached_property
    def _ranked(self) -> list[RankedMix]:
        """Mixes from the fastest to the most exact, each with its predicted error. All fp32 is left out."""
        self._progress("Choosing precisions: measuring each layer's error")
        options = [(layer, name) for layer, times in self._costs.items() for name in times if name != EXACT]
        errors = self._trials.errors_alone(options, self._representative_inputs())
        return [ranked for ranked in rank_mixes(self._costs, errors) if _count_lowered(ranked.mix)]

    def _back_off(self) -> tuple[int, Trial]:
        """Try a few of the ranked mixes, and return the rank and the trial of the fastest that is within the budget."""
        ranked = self._ranked
        best = None
        rank, trial = 0, self._fastest
        # The answer lies between the last rank that failed and the first that passed.
        failed, passed = 0, len(ranked)
        for attempt in range(MAX_TRIALS):
            if passed - failed <= 1:
                break
            # The last trial tells how much of the budget a predicted error really uses. Aim just inside the budget,
            # and further inside at each attempt while no mix has passed.
            aim = ranked[rank].error / max(trial.result.budget_used, 1e-9) * (0.95 if best else 0.95 / 1.5**attempt)
            rank = next((rank for rank in range(failed + 1, passed) if ranked[rank].error <= aim), passed - 1)
            mix = ranked[rank].mix
            self._progress(
                f"Choosing precisions: mix {attempt + 1} of at most {MAX_TRIALS}, "
                f"with {_count_lowered(mix)} layers below {EXACT}"
            )
            trial = self._trials.run(mix)
            if trial.result.budget_used > 1:
                failed = rank
                continue
            best, passed = trial, rank
            if trial.result.budget_used >= CLOSE_ENOUGH:
                break
        if best is None:
            agreement = trial.result.agreement
            reached = "; ".join(trial.result.failures) or f"mean {agreement.mean:.5f} and worst {agreement.worst:.5f}"
            raise NoMixError(f"no faster mix passes the gate with a margin (in the last one tried, {reached})")
        return passed, best

    def _representative_inputs(self) -> list[Feed]:
        """A few inputs, evenly spaced from the one that agreed least to those that agreed well."""
        feeds = self._trials.checks.all_feeds
        scores = self._fastest.result.scores
        order = np.argsort(scores).tolist() if scores else range(len(feeds))
        return [feeds[number] for number in evenly_spaced(order, PROBED_INPUTS)]


def rank_mixes(costs: Costs, errors: Mapping[LayerOption, float]) -> list[RankedMix]:
    """List mixes from the fastest to one with no error, each with the sum of its layers' errors.

    Each mix differs from the last in one layer: the one that costs the least time for the error that it removes.
    """
    errors = {**errors, **{(layer, EXACT): 0.0 for layer in costs}}
    mix = _cheapest(costs)
    ranked: list[RankedMix] = []
    while True:
        ranked.append(RankedMix(dict(mix), sum(errors[option] for option in mix.items())))
        prices = {}  # of each possible change: the cost that it adds for each unit of error that it removes
        for layer, current in mix.items():
            for precision, cost in costs[layer].items():
                removed = errors[layer, current] - errors[layer, precision]
                if removed > 0:
                    prices[layer, precision] = (cost - costs[layer][current]) / removed
        if not prices:
            return ranked
        layer, precision = min(prices, key=prices.__getitem__)
        mix[layer] = precision


def _cheapest(costs: Costs) -> dict[Node, str]:
    return {layer: min(options, key=options.__getitem__) for layer, options in costs.items()}


def _weight_bytes(estimates: Costs, offered: Sequence[str]) -> Costs:
    """The size of each weighted layer in each weight format, for the layers that have a choice of precision."""
    widths = {precision: width for precision, width in BYTES_PER_WEIGHT.items() if precision in offered}
    return {
        layer: {precision: width * dims.fixed(layer.inputs[1].size) for precision, width in widths.items()}
        for layer, times in estimates.items()
        if isinstance(layer.op, ops.WeightedLayer) and len(times) > 1
    }


def _worthwhile(estimates: Costs) -> Costs:
    """Keep the layers that a lower precision makes cheaper, each with those precisions and fp32."""
    faster = {
        layer: {precision: time for precision, time in times.items() if time * MIN_SPEEDUP < times[EXACT]}
        for layer, times in estimates.items()
    }
    return {layer: {EXACT: estimates[layer][EXACT], **times} for layer, times in faster.items() if times}


def _refuse_obstacles(checks: Checks) -> None:
    if checks.obstacles:
        raise NoMixError(f"the gate cannot be passed on these inputs: {'; '.join(checks.obstacles)}")


def _count_lowered(mix: Mix) -> int:
    return sum(precision != EXACT for precision in mix.values())
