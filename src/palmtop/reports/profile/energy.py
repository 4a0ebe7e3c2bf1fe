"""Joules, watts and heat."""

from palmtop.records.profile import Energy, Report
from palmtop.reports.charts import Axis, Colour, Plot, Rule, series
from palmtop.reports.document import Block, Facts, Section, Words
from palmtop.reports.profile import facts
from palmtop.units import duration, number, with_milli

_SENSORS: dict[str, tuple[str, str, Colour]] = {
    "watts": ("Power", "W", "blue"),
    "celsius": ("Temperature", "°C", "amber"),
    "clock_mhz": ("Clock", "MHz", "violet"),
}


def lines(report: Report) -> list[tuple[str, Words]]:
    if (energy := report.energy) is None:
        return []
    used: Words = facts.not_measured(report, "energy.joules_per_inference")
    if energy.joules_per_inference is not None:
        used = f"{with_milli(energy.joules_per_inference, 'J')} an inference above idle, from {energy.source}"
    power = (
        ""
        if energy.watts is None
        else f"{with_milli(energy.watts, 'W')} running, {with_milli(energy.idle_watts, 'W')} idle"
    )
    temperatures = {"at the start": energy.start_celsius, "at its peak": energy.peak_celsius}
    drain = energy.battery_percent_per_hour
    return [
        ("Energy", used),
        ("Power", power),
        ("CPU time", "" if (cpu := energy.cpu_ms_per_inference) is None else f"{duration(cpu)} an inference"),
        ("Heat", ", ".join(f"{value:.0f} °C {when}" for when, value in temperatures.items() if value is not None)),
        ("Battery", "" if drain is None else f"{number(drain)}% an hour at this power"),
    ]


def sections(report: Report) -> list[Section]:
    if report.energy is None:
        return []
    charts = (Section(title, _chart(report.energy, field), half=True) for field, (title, _, _) in _SENSORS.items())
    return [Section("Energy", [Facts(lines(report))], half=True), *charts]


def _chart(energy: Energy, field: str) -> list[Block]:
    title, unit, colour = _SENSORS[field]
    points = [
        (sample.at_ms / 1000, value) for sample in energy.samples if (value := getattr(sample, field)) is not None
    ]
    if len(points) < 2:
        return []
    xs, ys = zip(*points, strict=True)
    marks = series(xs, ys, colour)
    if field == "watts" and energy.idle_watts is not None:
        marks.append(Rule("y", energy.idle_watts, f"idle {with_milli(energy.idle_watts, 'W')}", "grey"))
    y = Axis.linear(unit, [*ys, min(ys) - 2, max(ys) + 2] if field == "celsius" else [0, *ys], steps=3)
    return [Plot(f"{title} over time", Axis.linear("s from the first run", xs, tight=True), y, marks, height=130)]
