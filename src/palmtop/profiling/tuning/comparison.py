"""Decides whether one setting is faster or slower than another, from interleaved samples or from two saved reports."""

import math
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import NormalDist
from typing import Literal

import numpy as np

from palmtop.accuracy.agreement import Agreement
from palmtop.errors import DeviceError, cut_short
from palmtop.profiling.tuning.differences import Differences, find_differences
from palmtop.profiling.tuning.intervals import CONFIDENCE, SMALLEST_CHANGE, RatioEstimate
from palmtop.profiling.tuning.sampling import Candidate, latency_ratio, sample_round
from palmtop.records.comparison import Comparison, ComparisonSide, is_too_slow
from palmtop.records.profile import Report

MIN_ROUNDS = 8
MAX_MARGIN = 0.025
MAX_RELATIVE_MARGIN = 0.2
"""Sampling stops when the confidence interval's half-width is under `MAX_MARGIN`, or under this fraction of the change.

It never stops because the difference looks significant, since stopping at a lucky moment would report false ones.
"""
MIN_STDEV_BETWEEN_PROFILES = 0.07
"""The relative standard deviation assumed between two profiles of one setting, which a single report cannot show."""


def compare_interleaved(
    candidates: Sequence[Candidate],
    labels: Sequence[str],
    seconds: float,
    fail_if_slower: float | None,
    fail_if_different: bool = False,
) -> Comparison:
    """Compare the outputs of two candidates, then sample them alternately for up to about `seconds`."""
    first, second = candidates
    differences = find_differences(first, second)
    agreements = [candidate.session.agreement(candidate.compiled) for candidate in candidates]
    end = time.monotonic() + seconds
    stop = None
    try:
        while not _is_settled(second, first, out_of_time=time.monotonic() > end):
            sample_round(candidates)
            if len(first.samples) % 4 == 0:
                first.session.progress(f"Timed {len(first.samples)} processes of each")
    except (KeyboardInterrupt, DeviceError) as cause:
        if min(len(first.samples), len(second.samples)) < 2:
            raise
        stop = cause
    sides = [_side(*each) for each in zip(candidates, labels, agreements, strict=True)]
    ratio = latency_ratio(second, first)
    comparison = _conclude(sides, "interleaved", ratio, fail_if_slower, notes=[], interrupted=stop is not None)
    comparison = _with_differences(comparison, differences, fail_if_different)
    if stop:
        raise cut_short(stop, comparison)
    return comparison


def compare_reports(reports: Sequence[Report], labels: Sequence[str], fail_if_slower: float | None) -> Comparison:
    """Compare the median latencies of two saved profiles, allowing for the noise between separate runs."""
    first, second = reports
    margin = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * math.hypot(*map(_uncertainty, reports))
    ratio = RatioEstimate.around(math.log(second.median_latency_ms / first.median_latency_ms), margin)
    sides = [
        ComparisonSide(
            label=label,
            model_name=report.config.model_name,
            measured_on=report.measured_on,
            latency_ms=report.median_latency_ms,
            latencies_ms=[report.median_latency_ms],
            peak_memory_mb=report.peak_memory_mb,
            agreement=report.agreement,
        )
        for report, label in zip(reports, labels, strict=True)
    ]
    differences = {
        "models": first.config.model_name != second.config.model_name,
        "input shapes": first.config.input_shapes != second.config.input_shapes,
        "modes": first.config.profiling_mode != second.config.profiling_mode,
        "processors": first.measured_on.processor != second.measured_on.processor,
    }
    notes = [f"The reports are of different {what}." for what, differ in differences.items() if differ]
    notes += [f"{label} was interrupted." for report, label in zip(reports, labels, strict=True) if report.interrupted]
    if ratio.verdict == "cannot tell":
        notes.append("Separate runs differ by chance. To find a smaller change, compare two settings instead.")
    return _conclude(sides, "saved reports", ratio, fail_if_slower, notes, interrupted=False)


def _with_differences(comparison: Comparison, differences: Differences, fail_if_different: bool) -> Comparison:
    return comparison.model_copy(
        update={
            "agreement": differences.agreement,
            "differences": list(differences.reasons),
            "fail_if_different": fail_if_different,
            "failed": comparison.failed or (fail_if_different and bool(differences.reasons)),
        }
    )


def _is_settled(candidate: Candidate, other: Candidate, out_of_time: bool) -> bool:
    """Whether to stop sampling. The number of rounds must be even, so that each has gone first equally often."""
    rounds = len(candidate.samples)
    min_rounds = MIN_ROUNDS // 2 if out_of_time else MIN_ROUNDS
    if rounds % 2 or rounds < min_rounds:
        return False
    ratio = latency_ratio(candidate, other)
    return out_of_time or ratio.margin <= max(MAX_MARGIN, MAX_RELATIVE_MARGIN * abs(math.log(ratio.value)))


def _uncertainty(report: Report) -> float:
    """Estimate the standard deviation of the log of a report's median, if the profile were repeated.

    A profile whose latency wandered from one part to the next would also have differed from a second profile.
    """
    feeds = report.config.num_timed_inputs
    runs = np.log(report.latencies_ms)
    cycles = runs[: len(runs) // feeds * feeds].reshape(-1, feeds).mean(axis=1)  # one figure per pass over the inputs
    parts = [np.median(part) for part in np.array_split(cycles, min(5, len(cycles)) or 1) if len(part)]
    if len(parts) < 2:
        return 2 * MIN_STDEV_BETWEEN_PROFILES
    return max(MIN_STDEV_BETWEEN_PROFILES, float(np.std(parts, ddof=1)))


def _side(candidate: Candidate, label: str, agreement: Agreement | None) -> ComparisonSide:
    return ComparisonSide(
        label=label,
        model_name=candidate.session.name,
        measured_on=candidate.session.executor.machine,
        latency_ms=candidate.latency_ms,
        latencies_ms=[1000 * seconds for seconds in candidate.seconds],
        peak_memory_mb=candidate.peak_mb,
        agreement=agreement,
    )


def _conclude(
    sides: Sequence[ComparisonSide],
    method: Literal["interleaved", "saved reports"],
    ratio: RatioEstimate,
    fail_if_slower: float | None,
    notes: list[str],
    interrupted: bool,
) -> Comparison:
    for side in sides:
        if side.agreement and not side.agreement.passes_gate:
            notes.append(f"{side.label} does not pass the accuracy gate: {'; '.join(side.agreement.failures)}.")
    if ratio.verdict == "cannot tell" and not ratio.low <= 1 <= ratio.high:
        notes.append(f"A change under {SMALLEST_CHANGE:.0%} is never called a difference.")
    if fail_if_slower is not None and ratio.verdict == "cannot tell" and ratio.high > 1 + fail_if_slower / 100:
        notes.append(f"A slowdown of up to {ratio.high - 1:.0%} is not ruled out, and only a certain one fails.")
    return Comparison(
        created_at=datetime.now(UTC),
        interrupted=interrupted,
        first=sides[0],
        second=sides[1],
        method=method,
        verdict=ratio.verdict,
        ratio=ratio.value,
        interval=(ratio.low, ratio.high),
        fail_if_slower=fail_if_slower,
        failed=is_too_slow(ratio.verdict, ratio.value, fail_if_slower),
        notes=notes,
    )
