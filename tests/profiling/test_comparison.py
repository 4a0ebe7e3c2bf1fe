import numpy as np
import pytest
from profiling_fakes import ScriptedExecutor

from palmtop.profiling.tuning.comparison import compare_interleaved, compare_reports
from palmtop.profiling.tuning.sampling import Candidate


def noisy_executor(seed, slowdown=1.0, heating_seconds=np.inf):
    """Each process has its own luck, far beyond the spread of its runs. One thread takes `slowdown` times as long."""
    noise = np.random.default_rng(seed)
    luck = noise.lognormal(0, 0.04, 1000)

    def seconds(run):
        heat = 1 + min(1, run.now / heating_seconds)
        return 0.05 * luck[run.process] * noise.lognormal(0, 0.005) * heat * slowdown ** (run.settings.threads == 1)

    return ScriptedExecutor(seconds)


def interleaved(executor, fail_if_slower=None):
    sessions = [executor.session(threads=threads) for threads in (2, 1)]
    candidates = [Candidate(session, session.compile(session.settings)) for session in sessions]
    return compare_interleaved(candidates, ["a", "b"], 600, fail_if_slower)


def saved(executor, **flags):
    return compare_reports(
        [executor.profile(threads=threads, iterations=20, **flags) for threads in (2, 1)], "ab", None
    )


@pytest.mark.parametrize("compare", [interleaved, saved])
def test_twenty_comparisons_of_a_setting_with_itself_name_a_winner_at_most_once(compare):
    assert sum(compare(noisy_executor(seed)).verdict != "cannot tell" for seed in range(20)) <= 1


def test_a_phone_that_heats_up_names_no_winner():
    assert {interleaved(noisy_executor(seed, heating_seconds=20)).verdict for seed in range(3)} == {"cannot tell"}


@pytest.mark.parametrize(("allowed", "failed"), [(5, True), (20, False)])
def test_a_tenth_slower_is_caught(allowed, failed):
    comparison = interleaved(noisy_executor(0, slowdown=1.1, heating_seconds=20), allowed)
    assert (comparison.verdict, comparison.failed) == ("slower", failed)
    assert comparison.interval[0] < 1.1 < comparison.interval[1]


def test_a_side_that_fails_the_gate_is_named():
    executor = noisy_executor(0)
    reports = [executor.profile(precision=precision) for precision in ("fp32", "int8")]
    assert any(note.startswith("b does not pass") for note in compare_reports(reports, "ab", None).notes)


def test_saved_reports_tell_a_large_change_and_say_how_they_differ():
    assert saved(noisy_executor(0, slowdown=0.5)).verdict == "faster"
    executor = noisy_executor(0)
    assert "different models" in compare_reports([executor.profile(name) for name in "ab"], "ab", None).notes[0]
