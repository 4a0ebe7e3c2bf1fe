"""Finds the fastest mix that passes the gate, in a handful of compilations.

The errors of separate layers add up nearly linearly. So if the fastest mix fails, each layer's error is measured alone,
the mixes are ranked from the fastest to the most exact, and those that the sums point to are compiled and checked.

All of that sees half of the inputs. The other half can only accept or reject a mix, and gives its figures.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from palmtop.accuracy.agreement import Agreement
from palmtop.accuracy.auto.calibration import calibrate
from palmtop.accuracy.auto.checks import Checks
from palmtop.accuracy.auto.trials import Mix, Option, Trial, Trials, speedup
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
"""If the held-out inputs reject the mix, those with these shares of its error are offered in turn."""

MAX_TRIALS = 4
CLOSE_ENOUGH = 0.8  # of the error allowed: a mix that uses so much leaves little time to gain
PROBED_INPUTS, TIMED_INPUTS = 4, 3
BYTES_A_WEIGHT = {EXACT: 4, "fp16": 2, "int8": 1}

Seconds: TypeAlias = Mapping[Node, Mapping[str, float]]


class NoMixError(Exception):
    """Says why the model stays in fp32."""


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
    """`graph` is already optimised, and `feeds` are real inputs. For the smallest mix, bytes stand in for seconds.

    With a `target`, errors are still measured here, but speed is estimated for its processor and never timed.
    """
    settings, signature = settings._replace(no_optimize=True), Signature.of(graph)
    smallest = settings.prefers_small
    searched, held_out = feeds[SEARCHED], feeds[HELD_OUT]
    sizes = [sizes_of(signature, feed) for feed in searched]
    backend = find_backend(settings.backend)
    is_aimed = target is not None and settings.backend == Settings().backend
    estimates = estimate_for(target, graph, sizes) if target and is_aimed else backend.estimate(graph, sizes)
    offered = backend.capabilities().precisions
    if not (seconds := _worthwhile(_weight_bytes(estimates, offered) if smallest else estimates)):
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
        trials = Trials(graph, settings, checks, calibrate(graph, settings, seconds, searched))
        for trial in _Search(trials, seconds, progress).candidates(tries_int4=smallest and "int4" in offered):
            progress("Choosing precisions: checking the mix on the held-out inputs")
            with trial.model:
                verdict = final_checks.check(trial.model)
                if verdict.failures:
                    continue
                is_timed = not smallest and not is_aimed
                if (
                    is_timed
                    and (gain := speedup(trial.model, exact, evenly_spaced(searched, TIMED_INPUTS))) < MIN_SPEEDUP
                ):
                    raise NoMixError(f"the best mix that passes the gate is no faster ({gain:.2f} times the speed)")
            return SearchResult(trial.mix, trials.calibrations_for(trial.mix), verdict.agreement)
    raise NoMixError(f"no faster mix passes the gate on the held-out inputs ({'; '.join(verdict.failures)})")


class _Search:
    """Knows only the searched half of the inputs."""

    def __init__(self, trials: Trials, seconds: Seconds, progress: Progress) -> None:
        self._trials, self._seconds, self._progress = trials, seconds, progress

    def candidates(self, tries_int4: bool) -> Iterator[Trial]:
        """Mixes that pass with a margin, each more exact than the last. There is at least one, or an error."""
        if tries_int4:  # It seldom passes, and measuring it layer by layer would take minutes.
            self._progress("Choosing precisions: trying int4")
            if (trial := self._trials.run(dict.fromkeys(self._seconds, "int4"))).result.load <= 1:
                yield trial
        place, best = (0, self._fastest) if self._fastest.result.load <= 1 else self._back_off()
        yield best
        best_error = self._ranked[place][1]
        for share in RESERVE_ERRORS:
            later = range(place + 1, len(self._ranked))
            place = next((place for place in later if self._ranked[place][1] <= share * best_error), len(self._ranked))
            if place < len(self._ranked) and (trial := self._trials.run(self._ranked[place][0])).result.load <= 1:
                yield trial

    @cached_property
    def _fastest(self) -> Trial:
        self._progress("Choosing precisions: trying the cheapest for each layer")
        return self._trials.run(
            {product: min(times, key=times.__getitem__) for product, times in self._seconds.items()}
        )

    @cached_property
    def _ranked(self) -> list[tuple[Mix, float]]:
        """Without the mix that is all fp32."""
        self._progress("Choosing precisions: measuring each layer's error")
        options = [(product, name) for product, times in self._seconds.items() for name in times if name != EXACT]
        errors = self._trials.errors_alone(options, self._telling_inputs())
        return [(mix, error) for mix, error in rank_mixes(self._seconds, errors) if _count_lowered(mix)]

    def _back_off(self) -> tuple[int, Trial]:
        """The fastest of a few ranked mixes that passes with a margin, and its place."""
        ranked, best, trial, place = self._ranked, None, self._fastest, 0
        failed, passed = 0, len(ranked)
        for attempt in range(MAX_TRIALS):
            if passed - failed <= 1:
                break
            # The last trial says what a sum of errors really comes to. Aim lower each time while nothing has passed.
            aim = ranked[place][1] / max(trial.result.load, 1e-9) * (0.95 if best else 0.95 / 1.5**attempt)
            place = next((place for place in range(failed + 1, passed) if ranked[place][1] <= aim), passed - 1)
            mix = ranked[place][0]
            self._progress(
                f"Choosing precisions: mix {attempt + 1} of at most {MAX_TRIALS}, "
                f"with {_count_lowered(mix)} layers below {EXACT}"
            )
            trial = self._trials.run(mix)
            if trial.result.load > 1:
                failed = place
                continue
            best, passed = trial, place
            if trial.result.load >= CLOSE_ENOUGH:
                break
        if best is None:
            agreement = trial.result.agreement
            reached = "; ".join(trial.result.failures) or f"mean {agreement.mean:.5f} and worst {agreement.worst:.5f}"
            raise NoMixError(f"no faster mix passes the gate with a margin (in the last one tried, {reached})")
        return passed, best

    def _telling_inputs(self) -> list[Feed]:
        """A few inputs, evenly spaced from the one that agreed least to those that agreed well."""
        feeds, scores = self._trials.checks.all_feeds, self._fastest.result.scores
        order = np.argsort(scores).tolist() if scores else range(len(feeds))
        return [feeds[number] for number in evenly_spaced(order, PROBED_INPUTS)]


def rank_mixes(seconds: Seconds, errors: Mapping[Option, float]) -> list[tuple[Mix, float]]:
    """From the fastest mix until none has any error, each with the sum of its errors.

    Each step changes the one product that loses the least time for the error that it sheds.
    """
    errors = {**errors, **{(product, EXACT): 0.0 for product in seconds}}
    mix = {product: min(times, key=times.__getitem__) for product, times in seconds.items()}
    ranked: list[tuple[Mix, float]] = []
    while True:
        ranked.append((dict(mix), sum(errors[option] for option in mix.items())))
        prices = {
            (product, precision): (time - seconds[product][now]) / shed
            for product, now in mix.items()
            for precision, time in seconds[product].items()
            if (shed := errors[product, now] - errors[product, precision]) > 0
        }
        if not prices:
            return ranked
        mix.update([min(prices, key=prices.__getitem__)])


def _weight_bytes(estimates: Seconds, offered: Sequence[str]) -> Seconds:
    """Of each layer that the backend can run in more than one precision."""
    widths = {precision: width for precision, width in BYTES_A_WEIGHT.items() if precision in offered}
    return {
        layer: {precision: width * dims.fixed(layer.inputs[1].size) for precision, width in widths.items()}
        for layer, times in estimates.items()
        if isinstance(layer.op, ops.WeightedLayer) and len(times) > 1
    }


def _worthwhile(estimates: Seconds) -> Seconds:
    """The products that could be faster, with the precisions that make them so and the exact one."""
    faster = {
        product: {precision: time for precision, time in times.items() if time * MIN_SPEEDUP < times[EXACT]}
        for product, times in estimates.items()
    }
    return {product: {EXACT: estimates[product][EXACT], **times} for product, times in faster.items() if times}


def _refuse_obstacles(checks: Checks) -> None:
    if checks.obstacles:
        raise NoMixError(f"the gate cannot be passed on these inputs: {'; '.join(checks.obstacles)}")


def _count_lowered(mix: Mix) -> int:
    return sum(precision != EXACT for precision in mix.values())
