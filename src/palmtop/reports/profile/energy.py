"""Renders a profile's energy, power and temperature."""

from palmtop.records.profile import Energy, Report
from palmtop.reports import phrases
from palmtop.reports.charts import Axis, Colour, Plot, Rule, series
from palmtop.reports.document import Block, FieldList, Section, StyledText
from palmtop.units import duration, number, with_milli

_SENSORS: dict[str, tuple[str, str, Colour]] = {
    "watts": ("Power", "W", "blue"),
    "celsius": ("Temperature", "°C", "amber"),
    "clock_mhz": ("Clock", "MHz", "violet"),
}


def lines(report: Report) -> list[tuple[str, StyledText]]:
    energy = report.energy
    if energy is None:
        return []
    used: StyledText = phrases.not_measured(report, "energy.joules_per_inference")
    if energy.joules_per_inference is not None:
        used = f"{with_milli(energy.joules_per_inference, 'J')} an inference above idle, from {energy.source}"
    power = ""
    if energy.watts is not None:
        power = f"{with_milli(energy.watts, 'W')} running, {with_milli(energy.idle_watts, 'W')} idle"
    cpu_ms = energy.cpu_ms_per_inference
    temperatures = {"at the start": energy.start_celsius, "at its peak": energy.peak_celsius}
    drain = energy.battery_percent_per_hour
    return [
        ("Energy", used),
        ("Power", power),
        ("CPU time", "" if cpu_ms is None else f"{duration(cpu_ms)} an inference"),
        ("Heat", ", ".join(f"{value:.0f} °C {when}" for when, value in temperatures.items() if value is not None)),
        ("Battery", "" if drain is None else f"{number(drain)}% an hour at this power"),
    ]


def sections(report: Report) -> list[Section]:
    if report.energy is None:
        return []
    charts = (
        Section(title, _chart(report.energy, field), half_width=True) for field, (title, _, _) in _SENSORS.items()
    )
    return [Section("Energy", [FieldList(lines(report))], half_width=True), *charts]


def _chart(energy: Energy, field: str) -> list[Block]:
    title, unit, colour = _SENSORS[field]
    readings = ((sample.at_ms / 1000, getattr(sample, field)) for sample in energy.samples)
    points = [(seconds, value) for seconds, value in readings if value is not None]
    if len(points) < 2:
        return []
    xs, ys = zip(*points, strict=True)
    marks = series(xs, ys, colour)
    if field == "watts" and energy.idle_watts is not None:
        marks.append(Rule("y", energy.idle_watts, f"idle {with_milli(energy.idle_watts, 'W')}", "grey"))
    y = Axis.linear(unit, [*ys, min(ys) - 2, max(ys) + 2] if field == "celsius" else [0, *ys], steps=3)
    return [Plot(f"{title} over time", Axis.linear("s from the first run", xs, tight=True), y, marks, height=130)]
