"""Writes a profile in Chrome's JSON trace event format, which Perfetto opens. The format's times are microseconds.

The start, the timed runs and the layers were not timed on one clock, so each has a track and they follow one another.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from palmtop.records.profile import Report
from palmtop.reports import phrases
from palmtop.reports.profile import latency

_PID = 1
_START, _RUNS, _LAYERS = 2, 3, 4  # thread ids
_COUNTERS = {"watts": "Power (W)", "celsius": "Temperature (°C)", "clock_mhz": "Clock (MHz)"}


class _Slice(NamedTuple):
    name: str
    start_ms: float
    ms: float
    args: Mapping[str, object] = {}


def render(report: Report) -> bytes:
    trace = {"traceEvents": list(_events(report)), "displayTimeUnit": "ms"}
    return json.dumps(trace, separators=(",", ":")).encode() + b"\n"


def _events(report: Report) -> Iterator[dict[str, Any]]:
    start = report.startup
    samples = report.energy.samples if report.energy else []
    title = f"{report.config.model_name}: {phrases.setting(report.config)} on {report.measured_on.processor}"
    yield {"ph": "M", "pid": _PID, "name": "process_name", "args": {"name": title}}

    before = max(start.process_start_to_first_result_ms - start.load_ms - start.first_run_ms, 0)
    phases = {"process start": before, "load": start.load_ms, "first run": start.first_run_ms}
    yield from _track(_START, "Start", 0, (_Slice(name, 0, ms) for name, ms in phases.items()))

    origin = max([sum(phases.values()), *(-sample.at_ms for sample in samples)])
    runs = list(zip(latency.starts(report), report.latencies_ms, strict=True))
    yield from _track(_RUNS, "Timed runs", origin, (_Slice("run", *run) for run in runs))
    for sample in samples:
        for field, name in _COUNTERS.items():
            value = getattr(sample, field)
            if value is not None:
                yield _counter(name, origin + sample.at_ms, value)
    for count, mb in report.memory.resident_mb:
        if 0 < count <= len(runs):
            yield _counter("Resident memory (MB)", origin + sum(runs[count - 1]), mb)

    if report.layers:
        slices = []
        for layer in report.layers.layers:
            args = layer.model_dump(exclude={"name", "start_ms", "ms"}, exclude_none=True)
            slices.append(_Slice(layer.name, layer.start_ms, layer.ms, args))
        end = origin + max(map(sum, runs), default=0)
        yield from _track(_LAYERS, f"Layers (medians of {report.layers.runs} runs)", end, slices)


def _track(thread: int, name: str, origin_ms: float, slices: Iterable[_Slice]) -> Iterator[dict[str, Any]]:
    """Yield one track's events. Its slices must not overlap, so one that would is moved to the end of the previous."""
    yield {"ph": "M", "pid": _PID, "tid": thread, "name": "thread_name", "args": {"name": name}}
    free_ns = 0
    for piece in slices:
        start_ns = max(round((origin_ms + piece.start_ms) * 1e6), free_ns)
        ns = round(piece.ms * 1e6)
        free_ns = start_ns + ns + 1  # A viewer's own rounding could make slices that touch overlap.
        event = {"ph": "X", "pid": _PID, "tid": thread, "name": piece.name, "ts": start_ns / 1000, "dur": ns / 1000}
        yield event | ({"args": piece.args} if piece.args else {})


def _counter(name: str, at_ms: float, value: float) -> dict[str, Any]:
    return {"ph": "C", "pid": _PID, "name": name, "ts": round(at_ms * 1000, 3), "args": {"value": value}}
