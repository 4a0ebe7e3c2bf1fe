"""Checks an export by running it, and comparing its outputs with those of the model in fp32."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from palmtop import hardware
from palmtop.accuracy import held_out
from palmtop.accuracy.agreement import Agreement
from palmtop.accuracy.gate import Criteria
from palmtop.backends.compilation import compile_graph
from palmtop.backends.settings import Settings
from palmtop.backends.signature import Signature
from palmtop.errors import PalmtopError, UnsupportedError
from palmtop.exporting.targets import Exported, ExportRequest
from palmtop.graph import Array, Graph, dims
from palmtop.inputs import Feed
from palmtop.inputs.sizes import sizes_of
from palmtop.inputs.workload import Workload
from palmtop.records.export import ExportCheck

EMULATED_OPERATIONS = 1e9
"""The work to run under qemu, which does about 0.2 billion operations a second. At least one input is always run."""

MAX_FP32_DIFFERENCE = 0.05
"""Rounding alone differs by about a millionth, but it can also flip a quantised value or an argmax."""


class Verdict(NamedTuple):
    """What the check found. The fields are those of the same names in the `Export` record."""

    check: ExportCheck | None = None
    why_unchecked: str | None = None
    agreement: Agreement | None = None
    agreement_is_of_export: bool = False


def judge(
    request: ExportRequest, exact: Graph, exported: Exported, workload: Workload, criteria: Criteria, is_lowered: bool
) -> Verdict:
    """Run the export if this machine can, and measure its agreement with `exact`, the graph in fp32.

    An fp32 export that gives wrong answers raises `PalmtopError`. If the export `is_lowered` in precision and cannot
    run every input here, the agreement is that of the same graph compiled for this machine.
    """
    if exported.run is None and not is_lowered:
        return Verdict(why_unchecked=exported.ran_on)
    feeds = workload.checked
    chosen = _affordable(exact, feeds) if exported.emulated else list(range(len(feeds)))
    request.progress("Running the model in fp32, for reference")
    references = _outputs(exact, Settings(), feeds if is_lowered else [feeds[number] for number in chosen])

    verdict = Verdict(why_unchecked=exported.ran_on)
    outputs = None
    if exported.run:
        warning = ", which can take minutes" if exported.emulated else ""
        request.progress(f"Running the export on {exported.ran_on}{warning}")
        try:
            outputs = exported.run([feeds[number] for number in chosen])
        except UnsupportedError as reason:
            cause = str(reason).partition(". ")[0].rstrip(".")  # its remedy is for the device, not for this machine
            verdict = Verdict(why_unchecked=f"it cannot start here: {cause}")
    if outputs is not None:
        pairs = zip(outputs, [references[number] for number in chosen] if is_lowered else references, strict=True)
        worst = max(_difference(got[name], array) for got, expected in pairs for name, array in expected.items())
        if worst > MAX_FP32_DIFFERENCE and not is_lowered:
            raise PalmtopError(
                f"On {exported.ran_on}, the export's outputs are off by {worst:.0%}, so nothing was written. "
                "Please report this, with the model and options. --no-check exports it all the same."
            )
        verdict = Verdict(
            ExportCheck(ran_on=exported.ran_on, runs=len(chosen), inputs=workload.origin, difference=worst)
        )
    if not is_lowered:
        return verdict

    is_of_export = outputs is not None and len(chosen) == len(feeds)
    if not is_of_export:
        outputs = None
        with suppress(UnsupportedError):  # this processor may lack the precision
            outputs = _outputs(request.graph, request.settings, feeds) if request.settings.backend == "cpu" else None
    if outputs is None:
        return verdict
    is_auto = request.settings.precision == "auto"
    agreement = held_out.judge(feeds, outputs, references, workload.real, criteria, chosen_by_auto=is_auto)
    return verdict._replace(agreement=agreement, agreement_is_of_export=is_of_export)


def _outputs(graph: Graph, settings: Settings, feeds: Sequence[Feed]) -> list[Feed]:
    with compile_graph(graph, settings._replace(threads=hardware.default_threads(), no_optimize=True)) as model:
        return [model.run(feed) for feed in feeds]


def _affordable(graph: Graph, feeds: Sequence[Feed]) -> list[int]:
    """The indices of the cheapest feeds, as many as an emulator can run in reasonable time."""
    signature = Signature.of(graph)
    cost = sum(node.op.cost(node) for node in graph.nodes)
    costs = [dims.evaluate(cost, sizes_of(signature, feed)) for feed in feeds]
    order = np.argsort(costs, kind="stable")
    within = np.searchsorted(np.cumsum(np.take(costs, order), dtype=float), EMULATED_OPERATIONS, side="right")
    return sorted(order[: max(1, int(within))].tolist())


def _difference(got: Array, expected: Array) -> float:
    """The norm of the error relative to that of the expected output, capped at 1, which means no likeness at all."""
    if got.shape != expected.shape:
        return 1.0
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
        return 1.0
    error = np.linalg.norm(got[finite] - expected[finite]) / (np.linalg.norm(expected[finite]) + 1e-4)
    return float(error) if error < 1 else 1.0
