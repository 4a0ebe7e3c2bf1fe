from unittest.mock import Mock

import numpy as np
import pytest
from profiling_fakes import REAL_INPUTS, ScriptedExecutor

from palmtop import UnsupportedError
from palmtop.backends.backend import Capabilities
from palmtop.backends.layer_table import LayerCost, LayerTable
from palmtop.machines import process

CPU = {"cpu": Capabilities(("core",), ("fp32", "fp16", "bf16", "int8"))}
SECONDS = {"fp32": 0.06, "fp16": 0.06, "bf16": 0.03, "int8": 0.02}


def executor(**changes):
    def seconds(run):
        return SECONDS[run.settings.precision] * 2 / run.settings.threads * noise.lognormal(0, 0.01)

    noise = np.random.default_rng(0)
    return ScriptedExecutor(**{"seconds": seconds, "backends": CPU} | changes)


def advise(device, **flags):
    report = device.profile(**{"inputs": REAL_INPUTS, "advice_seconds": 60, "iterations": 30} | flags)
    return report, {advice.flags: advice.outcome for advice in report.advice}


def test_the_first_recommendation_gives_the_gain_that_it_states():
    report, outcomes = advise(device := executor(errors={"int8": 0.01}))
    assert outcomes == {"--precision int8": "recommended", "--threads 1": "rejected"}
    best = report.advice[0]
    followed = device.profile(precision="int8", inputs=REAL_INPUTS)
    assert report.avg_latency_ms / followed.avg_latency_ms == pytest.approx(best.speedup, rel=0.02)
    assert best.speedup_interval[0] < 3 < best.speedup_interval[1] and best.agreement.passes_gate
    assert report.recommendations[0].startswith("Use --precision int8: ") and "agreement 0.999" in best.reason


def test_a_precision_that_fails_the_gate_gives_way_to_the_next():
    report, outcomes = advise(executor(errors={"int8": 0.5}))
    assert (outcomes["--precision int8"], outcomes["--precision bf16"]) == ("rejected", "recommended")
    assert not any("int8" in sentence for sentence in report.recommendations)


def test_no_time_goes_on_what_cannot_gain():
    relu = LayerTable([LayerCost("y", "Maximum", "fp32", "fp32", 4, 32)], [0], [], [], 0)
    device = executor(
        seconds=lambda run: 0.02 * (1, 1.1, 1, 1.1, 1, 1, 1)[run.process % 7], facts={"layer_table": relu}
    )
    assert advise(device)[1] == {"--threads 1": "rejected"}
    assert device.processes == 1 + 2 * 3  # the profile, and three rounds that leave the interval wide


def test_an_inaccurate_setting_is_told_a_slower_one():
    report, _ = advise(executor(errors={"int8": 0.5}), precision="int8")
    assert report.recommendations[0].startswith("Use --precision bf16: 1.") and "as slow" in report.advice[0].reason


def test_fp32_is_the_last_resort_of_an_inaccurate_setting():
    offer = Capabilities(("core",), ("fp32", "bf16", "int8", "auto"))
    errors = {"int8": 0.5, "bf16": 0.5, "auto": UnsupportedError("No mix.")}
    report, outcomes = advise(executor(errors=errors, backends={"cpu": offer}), precision="bf16")
    assert outcomes == {"--precision fp32": "recommended", "--precision auto": "rejected"}
    assert report.recommendations[1].startswith("Do not rely on bf16")


def test_times_over_a_second_read_plainly():
    report, _ = advise(executor(seconds=lambda run: 50 * SECONDS[run.settings.precision]), iterations=1)
    assert "(1.00 s against 3.00 s)" in report.recommendations[0]


def test_generated_inputs_recommend_no_lower_precision():
    report, outcomes = advise(executor(), inputs=None)
    assert outcomes["--precision int8"] == "unchecked" and "30 real --inputs" in report.recommendations[0]


def test_over_the_budget_memory_comes_first():
    peaks = {"fp32": 400.0, "fp16": 200.0}
    device = executor(
        peak_mb=lambda settings: peaks[settings.precision], backends={"cpu": Capabilities(("core",), (*peaks,))}
    )
    report, _ = advise(device, threads=1)
    assert [advice.flags for advice in report.advice] == ["--precision fp16", "--threads 2"]
    assert report.advice[0].memory_saved_mb == 200 and "no faster" in report.advice[0].reason


def test_heat_is_not_taken_for_a_gain():
    _, outcomes = advise(executor(seconds=lambda run: 0.05 / (1 + run.now / 30)))
    assert set(outcomes.values()) == {"rejected"}


def test_a_trial_that_cannot_run_costs_nothing_else():
    report, outcomes = advise(executor(errors={"int8": UnsupportedError("No layer has weights.")}))
    assert outcomes["--precision bf16"] == "recommended" and "cannot run: No layer" in str(report.advice)


def test_trials_are_time_boxed_and_can_be_turned_off(monkeypatch):
    device = executor()
    monkeypatch.setattr(process.time, "monotonic", lambda: device.now)
    report, outcomes = advise(device, advice_seconds=1)
    assert set(outcomes.values()) == {"untried"} and "--advice-seconds" in report.recommendations[0]
    device = executor()
    assert not advise(device, advice_seconds=0)[0].advice and device.processes == 1


@pytest.mark.parametrize("error", [process.OutOfTimeError(), UnsupportedError("A driver crashed.")])
def test_a_device_that_cannot_list_its_backends_still_gets_its_report(error):
    device = executor()
    device.available_backends = Mock(side_effect=error)
    assert advise(device)[1] == {"another setting": "untried"}


def test_a_gain_is_kept_if_the_time_runs_out_before_the_gate():
    device = executor()
    device.outputs = Mock(side_effect=process.OutOfTimeError)
    report, outcomes = advise(device)
    assert outcomes["--precision int8"] == "unchecked" and report.advice[0].speedup == pytest.approx(3, rel=0.05)


def test_an_accelerator_that_is_not_here_is_untried():
    report, outcomes = advise(executor(), platform="ios")
    assert outcomes["-b coreml"] == "untried" and "-b nnapi" not in outcomes
    assert report.recommendations[-1].startswith("Untried: -b coreml")
