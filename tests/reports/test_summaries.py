import io
import math

import pytest
from report_fakes import (
    AGREEMENT,
    ENERGY,
    HOSTILE,
    PHONE,
    REALTIME,
    comparison,
    every_record,
    fleet,
    full_report,
    plain_report,
    tuning,
)
from rich.cells import cell_len
from rich.console import Console

import palmtop
from palmtop import units
from palmtop.reports.live import LiveView
from palmtop.reports.terminal import summary


def lines(record, width=None):
    return [" ".join(line.split()) for line in summary(record, width).plain.splitlines()]


def test_the_summary_answers_first():
    assert summary(plain_report([30, 10, 50, 20, 90], name="[bold]a.onnx")).plain.splitlines() == [
        "[bold]a.onnx takes 40.0 ms on this machine (AMD EPYC)",
        "",
        "  Setting    cpu, fp32, 2 threads (instruction set neon)",
        "  Inputs     built-in texts: batch 1, length 128",
        "  Latency    40.0 ms ± 31.6 ms, median 30.0 ms, p95 82.0 ms",
        "  Range      10.0 ms to 90.0 ms in 5 runs",
        "  Rate       25.0 inferences/s, 100% CPU",
        "  Start      133 ms to the first result (load 35.2 ms, first run 16.1 ms); compiled beforehand in 2.26 s",
        "  Memory     94 MB at its peak (loading 78 MB, running 94 MB): within the generic budget of 256 MB",
    ]


@pytest.mark.parametrize(
    ("fields", "answer"),
    [
        (
            {"config": {"platform": "ios"}},
            "takes 20.0 ms on this machine (AMD EPYC), and was not timed on an iOS device",
        ),
        ({"config": {"platform": "android"}, "measured_on": PHONE}, "takes 20.0 ms on Pixel 8 (Tensor G3)"),
        ({"config": {"profiling_mode": "memory"}}, "peaks at 94 MB on this machine (AMD EPYC)"),
        ({"realtime": REALTIME}, "misses 5 of 8 deadlines at 30 fps, taking 20.0 ms on this machine (AMD EPYC)"),
        (
            {"realtime": REALTIME | {"missed_deadlines": 0}},
            "keeps up with 30 fps, taking 20.0 ms on this machine (AMD EPYC)",
        ),
        ({"energy": ENERGY}, "uses 125 mJ and 20.0 ms a run on this machine (AMD EPYC)"),
    ],
)
def test_the_first_line_answers_the_mode_and_names_the_device(fields, answer):
    assert lines(plain_report([20] * 8, **fields))[0] == f"model {answer}"


def test_energy_without_a_sensor_gives_the_reason_and_the_cpu_time():
    energy = dict.fromkeys(ENERGY) | {"cpu_ms_per_inference": 58, "samples": []}
    shown = lines(plain_report([20], energy=energy, not_measured={"energy.joules_per_inference": "it is charging"}))
    assert {"Energy not measured: it is charging", "CPU time 58.0 ms an inference"} < set(shown)
    assert shown[0].endswith("its energy was not measured")
    assert not any(line.startswith(("Power", "Heat", "Battery")) for line in shown)


def test_layers_warnings_and_advice_follow():
    over = {"budget_mb": 50, "within_budget": False}
    shown = lines(full_report(interrupted=True, memory=full_report().memory.model_copy(update=over), peak_memory_mb=51))
    assert "Interrupted" in shown[2]
    assert shown[shown.index("Slowest layers") + 2] == "model.layer.23 model fp32 2.40 ms 8.0% 75% arithmetic"
    assert {"and 19 more", "Drift 28.0 ms early, 32.0 ms sustained"} < set(shown)
    assert "heating up" in shown[shown.index("Warnings") + 1]
    assert shown[shown.index("Advice") + 1 :] == [
        "- Use --precision int8: 3.0x faster, with agreement 0.99951",
        "99% interval of the speed-up 2.90x to 3.10x; peak memory 60 MB; passes the gate on 55 real inputs",
        "! Peak memory must fall by 1 MB to fit the budget of 50 MB.",
        "- Untried: -b model cannot run here",
        "- Not advised: --threads 1 is 1.9x as slow",
    ]


def test_advice_with_one_reason_shares_a_line():
    advice = [{"flags": flags, "outcome": "untried", "reason": "did not fit"} for flags in ("-b gpu", "--threads 1")]
    assert "- Untried: -b gpu, --threads 1 did not fit" in lines(plain_report([1], advice=advice))


def test_several_devices_show_what_the_mode_asked_about():
    fleet = palmtop.Fleet(reports=[full_report(realtime=REALTIME, energy=ENERGY)], failures={})
    assert any(line.endswith("5 of 100 125 mJ") for line in lines(fleet))


def test_generated_inputs_quantised_layers_and_scalars_read_plainly():
    choice = dict.fromkeys(("inputs", "num_inputs", "mean", "worst", "reason"))
    report = plain_report(
        [1],
        config={"input_shapes": [{"x": (2,), "scale": ()}], "batch_size": None},
        choice=choice | {"layers": {"a": "quantised", "b": "quantised", "c": "bf16"}},
        agreement=AGREEMENT | {"real_inputs": False, "passes_gate": False},
    )
    text = summary(report).plain
    assert "2 layers already quantised, 1 layer in bf16" in text and "x=2, scale=scalar" in text
    assert "on 55 generated inputs: does not pass the gate" in text


def test_a_tuning_gives_its_pick_and_why_others_lost():
    shown = lines(tuning())
    assert shown[0] == "model is fastest with --precision int8 --threads 2, taking 13.5 ms on this machine (AMD EPYC)"
    assert "1 --precision int8 --threads 2 13.5 ms 150 MB 0.9995 / 0.9989 14.9 ms picked" in shown
    assert "1 --precision int8 --threads 2 13.5 ms 150 MB 0.9995 / 0.9989" in lines(tuning(), width=72)
    assert "! --precision fp32 --threads 2: over the budget by 134 MB" in shown
    assert lines(tuning(picked=False))[0].startswith("No setting of model meets the constraints")


@pytest.mark.parametrize(
    ("verdict", "ratio", "interval", "answer", "change"),
    [
        ("slower", 1.1, (1.08, 1.12), "new is 1.10x slower than old", "+10% (99% interval: +8.0% to +12%)"),
        ("faster", 0.5, (0.4, 0.6), "new is 2.00x faster than old", "-50% (99% interval: -60% to -40%)"),
        ("cannot tell", 1.01, (0.98, 1.04), "Cannot tell whether new is", "+1.0% (99% interval: -2.0% to +4.0%)"),
    ],
)
def test_a_comparison_gives_its_verdict_and_interval(verdict, ratio, interval, answer, change):
    shown = lines(comparison("new", verdict, ratio, interval))
    assert shown[0].startswith(answer) and f"Time {change}" in shown


def test_several_devices_come_fastest_first_with_their_failures():
    shown = lines(fleet())
    assert shown[0] == "model takes 10.0 ms to 30.5 ms on 2 devices; 1 device failed"
    assert shown[4].startswith("local") and shown[5].startswith("model (adb:R5CT)")
    assert "! ssh:board: model does not answer." in shown


def test_names_cannot_drive_the_terminal_or_widen_it():
    for record in every_record(HOSTILE).values():
        text = summary(record, width=60).plain
        assert "\x1b" not in text and max(map(cell_len, text.splitlines())) <= 60
    assert "[bold]{{7*7}}\\x1b[2J" in summary(plain_report([1], HOSTILE)).plain


def test_numbers_keep_three_digits():
    assert [units.duration(ms) for ms in (0.0123, 9.996, 2263.7, 0)] == ["12.3 µs", "10.0 ms", "2.26 s", "0 µs"]
    assert [units.size(n) for n in (512, 1000, 3 << 19)] == ["512 B", "0.977 KB", "1.50 MB"]
    assert (units.rate(2.5e9, "OP/s"), units.rate(999.7e6, ""), units.number(math.inf)) == (
        "2.50 GOP/s",
        "1.00 G",
        "inf",
    )


def test_a_terminal_gets_a_live_view_and_its_cursor_back():
    console = Console(file=io.StringIO(), force_terminal=True, color_system=None, width=80, _environ={})
    view = LiveView(25, console, note=pytest.fail)
    for ms in (5, 20, 50):
        view(ms, ms > 40)
    view.close()
    drawn = console.file.getvalue()
    assert "3 frames at 25 fps, 1 missed; lately 20.0 ms, at worst 50.0 ms" in drawn and "▁▄█" in drawn
    assert drawn.rindex("\x1b[?25h") > drawn.rindex("\x1b[?25l")


def test_a_log_gets_a_plain_line_every_two_seconds():
    notes, clock = [], [0.0]
    view = LiveView(10, Console(file=io.StringIO(), _environ={}), notes.append, now=lambda: clock[0])
    for frame in range(1, 46):
        clock[0] = frame / 10
        view(7, False)
    assert notes == [f"{frames} frames at 10 fps, 0 missed; lately 7.00 ms, at worst 7.00 ms" for frames in (21, 41)]
