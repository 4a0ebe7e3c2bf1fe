"""Faster, slower or cannot tell: from two settings that take turns, or from two saved reports."""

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
from palmtop.profiling.tuning.intervals import CONFIDENCE, SMALLEST_CHANGE, Ratio
from palmtop.profiling.tuning.sampling import Candidate, play_round, ratio_of
from palmtop.records.profile import Report
from palmtop.records.tuning import Comparison, Side, is_too_slow

MIN_ROUNDS = 8
SURE_ENOUGH, SHARE_OF_CHANGE = 0.025, 0.2
"""Rounds stop when the interval is this narrow, or this small a share of the change. The verdict never stops them."""
BETWEEN_RUNS = 0.07
"""The least standard deviation assumed between two profiles of one setting, which one report cannot show."""


def compare_in_turns(
    players: Sequence[Candidate],
    labels: Sequence[str],
    seconds: float,
    fail_if_slower: float | None,
    fail_if_different: bool = False,
) -> Comparison:
    first, second = players
    differences = find_differences(first, second)
    agreements = [player.session.agreement(player.prepared) for player in players]
    end, stop = time.monotonic() + seconds, None
    try:
        while not _is_settled(second, first, out_of_time=time.monotonic() > end):
            play_round(players)
            if len(first.turns) % 4 == 0:
                first.session.progress(f"Timed {len(first.turns)} processes of each")
    except (KeyboardInterrupt, DeviceError) as cause:
        if min(len(first.turns), len(second.turns)) < 2:
            raise
        stop = cause
    sides = [_side(*each) for each in zip(players, labels, agreements, strict=True)]
    comparison = _conclude(sides, "interleaved", ratio_of(second, first), fail_if_slower, [], stop is not None)
    comparison = _with_differences(comparison, differences, fail_if_different)
    if stop:
        raise cut_short(stop, comparison)
    return comparison


def compare_reports(reports: Sequence[Report], labels: Sequence[str], fail_if_slower: float | None) -> Comparison:
    first, second = reports
    margin = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * math.hypot(*map(_uncertainty, reports))
    ratio = Ratio.around(math.log(second.median_latency_ms / first.median_latency_ms), margin)
    sides = [
        Side(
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
    return _conclude(sides, "saved reports", ratio, fail_if_slower, notes, False)


def _with_differences(comparison: Comparison, differences: Differences, fail_if_different: bool) -> Comparison:
    return comparison.model_copy(
        update={
            "agreement": differences.agreement,
            "differences": list(differences.reasons),
            "fail_if_different": fail_if_different,
            "failed": comparison.failed or (fail_if_different and bool(differences.reasons)),
        }
    )


def _is_settled(player: Candidate, other: Candidate, out_of_time: bool) -> bool:
    """After an even number of rounds, so that each has gone first equally often."""
    if (rounds := len(player.turns)) % 2 or rounds < (MIN_ROUNDS // 2 if out_of_time else MIN_ROUNDS):
        return False
    ratio = ratio_of(player, other)
    return out_of_time or ratio.margin <= max(SURE_ENOUGH, SHARE_OF_CHANGE * abs(math.log(ratio.value)))


def _uncertainty(report: Report) -> float:
    """Of the logarithm of its median. A run that wandered would also have differed from the next."""
    feeds, runs = report.config.num_timed_inputs, np.log(report.latencies_ms)
    cycles = runs[: len(runs) // feeds * feeds].reshape(-1, feeds).mean(axis=1)
    parts = [np.median(part) for part in np.array_split(cycles, min(5, len(cycles)) or 1) if len(part)]
    return max(BETWEEN_RUNS, float(np.std(parts, ddof=1))) if len(parts) > 1 else 2 * BETWEEN_RUNS


def _side(player: Candidate, label: str, agreement: Agreement | None) -> Side:
    return Side(
        label=label,
        model_name=player.session.name,
        measured_on=player.session.executor.machine,
        latency_ms=player.latency_ms,
        latencies_ms=[1000 * seconds for seconds in player.seconds],
        peak_memory_mb=player.peak_mb,
        agreement=agreement,
    )


def _conclude(
    sides: Sequence[Side],
    method: Literal["interleaved", "saved reports"],
    ratio: Ratio,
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
