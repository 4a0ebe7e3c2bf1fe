"""Whether two settings, or two models, give the same answers."""

from typing import NamedTuple

from palmtop.accuracy.agreement import GATE_MEAN, Agreement
from palmtop.accuracy.gate import describe_mismatch
from palmtop.accuracy.held_out import judge
from palmtop.errors import InputError
from palmtop.profiling.executors.session import was_searched
from palmtop.profiling.tuning.sampling import Candidate

SAME_TO_ROUNDING = 1 - 1e-8
"""Outputs that agree this well are the same function in another order of sums, which takes no real inputs to show."""


class Differences(NamedTuple):
    agreement: Agreement | None = None
    reasons: tuple[str, ...] = ()  # why the outputs do not count as the same


def find_differences(first: Candidate, second: Candidate) -> Differences:
    """Applies the gate to the second's outputs, with the first's as the reference."""
    first.session.progress("Comparing the outputs")
    workload, own = first.session.workload, second.session.workload
    # Each model reads the same texts or photographs in its own way, and that is part of its answer.
    is_same_source = workload.real and (own.origin, len(own.checked)) == (workload.origin, len(workload.checked))
    is_same_source &= first.session.request.inputs is second.session.request.inputs
    feeds = workload.checked
    references = first.session.executor.outputs(first.prepared, feeds)
    try:
        outputs = second.session.executor.outputs(second.prepared, own.checked if is_same_source else feeds)
    except InputError as error:
        return Differences(reasons=(f"it does not take the same inputs ({str(error).rstrip('.')})",))

    if len(outputs[0]) == len(references[0]) and outputs[0].keys().isdisjoint(references[0]):  # They were renamed.
        outputs = [dict(zip(references[0], output.values(), strict=True)) for output in outputs]
    if mismatch := describe_mismatch(outputs, references):
        return Differences(reasons=(mismatch,))

    is_auto = (was_searched(first.prepared) or was_searched(second.prepared)) and len(feeds) > 1
    agreement = judge(feeds, outputs, references, workload.real, second.session.criteria, chosen_by_auto=is_auto)
    return Differences(agreement, () if _is_same_to_rounding(agreement) else tuple(agreement.failures))


def _is_same_to_rounding(agreement: Agreement) -> bool:
    slices = [output.slices.worst for output in agreement.outputs.values() if output.slices]
    measures = [scores.worst for scores in agreement.measures.values()]
    return agreement.worst >= SAME_TO_ROUNDING and all(figure >= GATE_MEAN for figure in (*slices, *measures))
