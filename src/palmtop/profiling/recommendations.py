"""Turns a report's advice and its own figures into sentences of recommendation."""

import math

from palmtop.records.profile import Advice, Report


def recommendations(report: Report) -> list[str]:
    """Return the sentences, starting with what to do and ending with what is still unchecked or untried."""
    certain = [_sentence(advice) for advice in report.advice if advice.outcome == "recommended"]
    open_ended = [_sentence(advice) for advice in report.advice if advice.outcome in ("unchecked", "untried")]
    return [*certain, *remarks(report), *open_ended]


def remarks(report: Report) -> list[str]:
    """Return the recommendations that follow from the report's own figures, without trying another setting."""
    sentences = []
    if report.peak_memory_mb is not None and not report.memory.within_budget:
        excess = math.ceil(report.peak_memory_mb - report.memory.budget_mb)
        sentences.append(f"Peak memory must fall by {excess} MB to fit the budget of {report.memory.budget_mb} MB.")
    if not report.startup.from_cache:
        sentences.append(
            "The compiled model was not kept in the cache, so the start-up time and the memory include compiling. "
            "Check that the cache's folder can be written, or move it with PALMTOP_CACHE_DIR."
        )
    if report.agreement and not report.agreement.passes_gate:
        suspect = "these options" if report.config.precision == "fp32" else report.config.precision
        sentences.append(
            f"Do not rely on {suspect} for this model yet: "
            f"it did not pass the accuracy gate ({'; '.join(report.agreement.failures)})."
        )
    return sentences


def _sentence(advice: Advice) -> str:
    if advice.outcome == "recommended":
        return f"Use {advice.flags}: {advice.reason}."
    return f"{advice.outcome.capitalize()}: {advice.flags} {advice.reason}."
