"""Checks whether two settings, or two models, give the same outputs."""

from typing import NamedTuple

from palmtop.accuracy.agreement import GATE_MEAN, Agreement
from palmtop.accuracy.gate import describe_mismatch
from palmtop.accuracy.held_out import judge
from palmtop.errors import InputError
from palmtop.profiling.executors.session import was_searched
from palmtop.profiling.tuning.sampling import Candidate

SAME_TO_ROUNDING = 1 - 1e-8
"""Outputs that agree this well differ only by rounding, which generated inputs show as well as real ones do."""


class Differences(NamedTuple):
    agreement: Agreement | None = None
    reasons: tuple[str, ...] = ()  # why the outputs do not count as the same


def find_differences(first: Candidate, second: Candidate) -> Differences:
    """Apply the gate to the second candidate's outputs, with the first's as the reference."""
    first.session.progress("Comparing the outputs")
    workload = first.session.workload
    second_workload = second.session.workload
    # If both read the same texts or photographs, each uses its own preprocessing, which is part of what is compared.
    is_same_source = (
        workload.real
        and first.session.request.inputs is second.session.request.inputs
        and second_workload.origin == workload.origin
        and len(second_workload.checked) == len(workload.checked)
    )
    feeds = workload.checked
    references = first.session.executor.outputs(first.compiled, feeds)
    try:
        outputs = second.session.executor.outputs(second.compiled, second_workload.checked if is_same_source else feeds)
    except InputError as error:
        return Differences(reasons=(f"it does not take the same inputs ({str(error).rstrip('.')})",))

    if len(outputs[0]) == len(references[0]) and outputs[0].keys().isdisjoint(references[0]):  # They were renamed.
        outputs = [dict(zip(references[0], output.values(), strict=True)) for output in outputs]
    if mismatch := describe_mismatch(outputs, references):
        return Differences(reasons=(mismatch,))

    is_auto = was_searched(first.compiled) or was_searched(second.compiled)
    agreement = judge(feeds, outputs, references, workload.real, second.session.criteria, chosen_by_auto=is_auto)
    return Differences(agreement, () if _is_same_to_rounding(agreement) else tuple(agreement.failures))


def _is_same_to_rounding(agreement: Agreement) -> bool:
    slices = [output.slices.worst for output in agreement.outputs.values() if output.slices]
    measures = [scores.worst for scores in agreement.measures.values()]
    return agreement.worst >= SAME_TO_ROUNDING and all(figure >= GATE_MEAN for figure in (*slices, *measures))
