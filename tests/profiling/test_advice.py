import numpy as np
import pytest
from profiling_fakes import REAL_INPUTS, ScriptedStation

from palmtop import UnsupportedError
from palmtop.backends.backend import Offer
from palmtop.machines import process

CPU = {"cpu": Offer(("core",), ("fp32", "fp16", "bf16", "int8"))}
SECONDS = {"fp32": 0.06, "fp16": 0.06, "bf16": 0.03, "int8": 0.02}


def station(**changes):
    def seconds(run):
        return SECONDS[run.settings.precision] * 2 / run.settings.threads * noise.lognormal(0, 0.01)

    noise = np.random.default_rng(0)
    return ScriptedStation(**{"seconds": seconds, "backends": CPU} | changes)


def advise(device, **flags):
    report = device.profile(**{"inputs": REAL_INPUTS, "advice_seconds": 60, "iterations": 30} | flags)
    return report, {advice.flags: advice.outcome for advice in report.advice}


def test_the_first_recommendation_gives_the_gain_that_it_states():
    report, outcomes = advise(device := station(errors={"int8": 0.01}))
    assert outcomes == {"--precision int8": "recommended", "--threads 1": "rejected"}
    best = report.advice[0]
    followed = device.profile(precision="int8", inputs=REAL_INPUTS)
    assert report.avg_latency_ms / followed.avg_latency_ms == pytest.approx(best.speedup, rel=0.02)
    assert best.speedup_interval[0] < 3 < best.speedup_interval[1] and best.agreement.passes_gate
    assert report.recommendations[0].startswith("Use --precision int8: ") and "agreement 0.999" in best.reason


def test_a_precision_that_fails_the_gate_gives_way_to_the_next():
    report, outcomes = advise(station(errors={"int8": 0.5}))
    assert (outcomes["--precision int8"], outcomes["--precision bf16"]) == ("rejected", "recommended")
    assert not any("int8" in sentence for sentence in report.recommendations)


def test_an_inaccurate_setting_is_told_a_slower_one():
    report, _ = advise(station(errors={"int8": 0.5}), precision="int8")
    assert report.recommendations[0].startswith("Use --precision bf16: 1.") and "as slow" in report.advice[0].reason


def test_generated_inputs_recommend_no_lower_precision():
    report, outcomes = advise(station(), inputs=None)
    assert outcomes["--precision int8"] == "unchecked" and "30 real --inputs" in report.recommendations[0]


def test_over_the_budget_memory_comes_first():
    peaks = {"fp32": 400.0, "fp16": 200.0}
    device = station(peak_mb=lambda settings: peaks[settings.precision], backends={"cpu": Offer(("core",), (*peaks,))})
    report, _ = advise(device, threads=1)
    assert [advice.flags for advice in report.advice] == ["--precision fp16", "--threads 2"]
    assert report.advice[0].memory_saved_mb == 200 and "no faster" in report.advice[0].reason


def test_heat_is_not_taken_for_a_gain():
    _, outcomes = advise(station(seconds=lambda run: 0.05 / (1 + run.now / 30)))
    assert set(outcomes.values()) == {"rejected"}


def test_a_trial_that_cannot_run_costs_nothing_else():
    report, outcomes = advise(station(errors={"int8": UnsupportedError("No layer has weights.")}))
    assert outcomes["--precision bf16"] == "recommended" and "cannot run: No layer" in str(report.advice)


def test_trials_are_time_boxed_and_can_be_turned_off(monkeypatch):
    device = station()
    monkeypatch.setattr(process.time, "monotonic", lambda: device.now)
    report, outcomes = advise(device, advice_seconds=1)
    assert set(outcomes.values()) == {"untried"} and "--advice-seconds" in report.recommendations[0]
    device = station()
    assert not advise(device, advice_seconds=0)[0].advice and device.processes == 1


def test_an_accelerator_that_is_not_here_is_untried(monkeypatch):
    monkeypatch.setattr("palmtop.profiling.advice.built_backends", lambda: ["cpu", "coreml", "nnapi"])
    report, outcomes = advise(station(), platform="ios")
    assert outcomes["-b coreml"] == "untried" and "-b nnapi" not in outcomes
    assert report.recommendations[-1].startswith("Untried: -b coreml")
