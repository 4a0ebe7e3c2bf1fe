"""Compiles mixes of precisions and measures them against fp32."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from palmtop.accuracy.auto.checks import CheckResult, Checks, error_of
from palmtop.accuracy.gate import Gate
from palmtop.backends.compilation import compile_graph
from palmtop.backends.model import Model
from palmtop.backends.settings import Settings
from palmtop.graph import INT64, Graph, Input, Node, ops, substitute
from palmtop.inputs import Feed
from palmtop.options import EXACT
from palmtop.passes.precision import set_precisions, with_precision

Mix: TypeAlias = Mapping[Node, str]
"""The precision of each layer. A layer that is left out is in fp32."""

LayerOption: TypeAlias = tuple[Node, str]
"""A layer, and a precision that it could run in."""

_SELECTOR = "palmtop: the option to try"
_TIMING_ROUNDS = 3  # Timing goes on until both of these minimums are met.
_TIMING_SECONDS = 0.5


class Trial(NamedTuple):
    """A mix that has been compiled and checked."""

    mix: Mix
    graph: Graph
    model: Model
    result: CheckResult


class Trials(NamedTuple):
    """Compiles and checks mixes of one optimised graph, with the calibrations that they all share."""

    graph: Graph
    settings: Settings
    checks: Checks
    calibrations: Mapping[Node, ops.Calibration]

    def run(self, mix: Mix) -> Trial:
        """Compile the mix as it would be shipped, and check it on every input."""
        graph = set_precisions(self.graph, lambda layer: mix.get(layer, EXACT), self.calibrations_for(mix))
        model = compile_graph(graph, self.settings)
        return Trial(mix, graph, model, self.checks.check(model))

    def calibrations_for(self, mix: Mix) -> dict[Node, ops.Calibration]:
        """The calibrations of the layers that the mix takes below fp32."""
        return {layer: found for layer, found in self.calibrations.items() if mix.get(layer, EXACT) != EXACT}

    def errors_alone(self, options: Sequence[LayerOption], feeds: Sequence[Feed]) -> dict[LayerOption, float]:
        """Measure the error that each option causes while every other layer is in fp32, with a single compilation."""
        with compile_graph(self._with_selector(options), self.settings) as probe:

            def outputs(number: int) -> list[Feed]:
                return [probe.run({**feed, _SELECTOR: np.array(number)}) for feed in feeds]

            gate = Gate(feeds, outputs(-1), real=True)
            return {option: error_of(gate.judge(outputs(number)).mean) for number, option in enumerate(options)}

    def _with_selector(self, options: Sequence[LayerOption]) -> Graph:
        """A graph that computes every option, and uses only the one whose number is in a new input.

        A number that no option has, such as -1, gives the fp32 outputs.
        """
        selector = Input(_SELECTOR, INT64, ())()

        def select(old: Node, new: Mapping[Node, Node]) -> Node | None:
            node = None
            for number, (layer, precision) in enumerate(options):
                if layer is old:
                    operands = [new[operand] for operand in old.inputs]
                    rounded = with_precision(old.op, precision, self.calibrations.get(old))(*operands)
                    node = ops.where(ops.equal(selector, number), rounded, node or old.op(*operands))
            return node

        return replace(substitute(self.graph, select), inputs=(*self.graph.inputs, selector))


def speedup(model: Model, reference: Model, feeds: Sequence[Feed]) -> float:
    """How many times faster `model` is than `reference`, from the best time of each on each feed.

    Their runs are interleaved, so that a busy or warming machine slows both alike.
    """
    best = np.full((2, len(feeds)), math.inf)
    rounds = 0
    end = time.perf_counter() + _TIMING_SECONDS
    while rounds < _TIMING_ROUNDS or time.perf_counter() < end:
        rounds += 1
        for times, runner in zip(best, (model, reference), strict=True):
            runner.run(feeds[0])  # brings its weights back into the cache
            for number, feed in enumerate(feeds):
                start = time.perf_counter()
                runner.run(feed)
                times[number] = min(times[number], time.perf_counter() - start)
    return float(best[1].sum() / best[0].sum())
