"""Finds the fastest mix that passes the gate, in a handful of compilations.

The errors of separate layers add up nearly linearly. So if the fastest mix fails, each layer's error is measured alone,
the mixes are ranked from the fastest to the most exact, and those that the sums point to are compiled and checked.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from palmtop.backends import Settings, compile_graph
from palmtop.backends.backend import Estimable, find_backend
from palmtop.backends.signature import Signature
from palmtop.exporting.engines.cpu.estimates import estimate as estimate_for
from palmtop.exporting.platforms import Platform
from palmtop.graph import Graph, Node, dims, ops
from palmtop.machines.process import Progress
from palmtop.profiling.agreement import GATE_MEAN, GATE_WORST, Agreement, measure_agreement
from palmtop.profiling.auto.calibration import calibrate
from palmtop.profiling.auto.trials import Mix, Option, Trial, Trials, error, speedup
from palmtop.profiling.measure import Feed
from palmtop.profiling.options import EXACT
from palmtop.profiling.sizes import sizes_of
from palmtop.profiling.workload import spread

MEAN_SHARE, WORST_SHARE = 0.7, 0.5
"""Of the error that the gate allows. The rest is left for inputs that the search did not see."""

LEAST_SPEEDUP = 1.03
"""A smaller gain, for a layer or for the model, is within the noise and not worth any accuracy."""

MOST_TRIALS = 4
CLOSE_ENOUGH = 0.8  # of the error allowed: a mix that uses so much leaves little time to gain
PROBED_INPUTS, TIMED_INPUTS = 4, 3
BYTES_A_WEIGHT = {EXACT: 4, "fp16": 2, "int8": 1}

Seconds: TypeAlias = Mapping[Node, Mapping[str, float]]


class NoMixError(Exception):
    """Says why the model stays in fp32."""


def search(
    graph: Graph,
    settings: Settings,
    feeds: Sequence[Feed],
    progress: Progress,
    *,
    smallest: bool,
    target: Platform | None = None,
) -> Trial:
    """`graph` is already optimised, and `feeds` are real inputs. For the smallest mix, bytes stand in for seconds.

    With a `target`, errors are still measured here, but speed is estimated for its processor and never timed.
    """
    settings, signature = settings._replace(no_optimize=True), Signature.of(graph)
    sizes = [sizes_of(signature, feed) for feed in feeds]
    backend = find_backend(settings.backend)
    assert isinstance(backend, Estimable)
    is_aimed = target is not None and settings.backend == Settings().backend
    estimates = estimate_for(target, graph, sizes) if target and is_aimed else backend.estimate(graph, sizes)
    offered = backend.offer().precisions
    if not (seconds := _worthwhile(_weight_bytes(estimates, offered) if smallest else estimates)):
        raise NoMixError(f"no layer would be {'smaller' if smallest else 'faster'} in a lower precision")

    progress(f"Choosing precisions: running the inputs in {EXACT}")
    with compile_graph(graph, settings) as exact:
        references = [exact.run(feed) for feed in feeds]
        if failures := measure_agreement(feeds, references, references, real=True).failures:
            raise NoMixError(f"the gate cannot be passed on these inputs: {'; '.join(failures)}")
        progress("Choosing precisions: calibrating")
        trials = Trials(graph, settings, feeds, references, calibrate(graph, settings, seconds, feeds))

        if smallest and "int4" in offered:  # It seldom passes, and measuring it layer by layer would take minutes.
            progress("Choosing precisions: trying int4")
            if _load((trial := trials.run(dict.fromkeys(seconds, "int4"))).agreement) <= 1:
                return trial
        progress(f"Choosing precisions: trying the {'smallest' if smallest else 'fastest'} of each layer")
        trial = trials.run({product: min(times, key=times.__getitem__) for product, times in seconds.items()})
        if _load(trial.agreement) > 1:
            trial = _back_off(trials, seconds, trial, progress)
        with trial.model:
            is_timed = not smallest and not is_aimed
            if is_timed and (gain := speedup(trial.model, exact, spread(feeds, TIMED_INPUTS))) < LEAST_SPEEDUP:
                raise NoMixError(f"the best mix that passes the gate is no faster ({gain:.2f} times the speed)")
    return trial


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
        if isinstance(layer.op, ops.Layer) and len(times) > 1
    }


def _worthwhile(estimates: Seconds) -> Seconds:
    """The products that could be faster, with the precisions that make them so and the exact one."""
    faster = {
        product: {precision: time for precision, time in times.items() if time * LEAST_SPEEDUP < times[EXACT]}
        for product, times in estimates.items()
    }
    return {product: {EXACT: estimates[product][EXACT], **times} for product, times in faster.items() if times}


def _load(agreement: Agreement) -> float:
    """The error as a multiple of what the search allows."""
    mean, worst = error(agreement.mean) / (1 - GATE_MEAN), error(agreement.worst) / (1 - GATE_WORST)
    # A changed top class does not say by how much it failed, so it asks for a fair step back.
    return max(mean / MEAN_SHARE, worst / WORST_SHARE, 0 if agreement.passes_gate else 1.5)


def _back_off(trials: Trials, seconds: Seconds, fastest: Trial, progress: Progress) -> Trial:
    options = [(product, precision) for product, times in seconds.items() for precision in times if precision != EXACT]
    progress("Choosing precisions: measuring each layer's error")
    ranked = rank_mixes(seconds, trials.errors_alone(options, _telling_inputs(trials.feeds, fastest.agreement)))

    best, trial, place = None, fastest, 0
    failed, passed = 0, len(ranked) - all(precision == EXACT for precision in ranked[-1][0].values())
    for attempt in range(MOST_TRIALS):
        if passed - failed <= 1:
            break
        # The last trial says what a sum of errors really comes to. Aim lower each time while nothing has passed.
        aim = ranked[place][1] / max(_load(trial.agreement), 1e-9) * (0.95 if best else 0.95 / 1.5**attempt)
        place = next((place for place in range(failed + 1, passed) if ranked[place][1] <= aim), passed - 1)
        lowered = sum(precision != EXACT for precision in ranked[place][0].values())
        progress(
            f"Choosing precisions: mix {attempt + 1} of at most {MOST_TRIALS}, with {lowered} layers below {EXACT}"
        )
        trial = trials.run(ranked[place][0])
        if (load := _load(trial.agreement)) > 1:
            failed = place
            continue
        best, passed = trial, place
        if load >= CLOSE_ENOUGH:
            break
    if best is None:
        reached = f"mean {trial.agreement.mean:.5f} and worst {trial.agreement.worst:.5f}"
        raise NoMixError(f"no faster mix passes the gate with a margin (the last one tried had {reached})")
    return best


def _telling_inputs(feeds: Sequence[Feed], agreement: Agreement) -> list[Feed]:
    """A few inputs, evenly spaced from the one that agreed least to those that agreed well."""
    scores = [output.per_input for output in agreement.outputs.values() if len(output.per_input) == len(feeds)]
    order = np.nan_to_num(scores).min(axis=0).argsort() if scores else np.arange(len(feeds))
    return [feeds[number] for number in spread(order.tolist(), PROBED_INPUTS)]
