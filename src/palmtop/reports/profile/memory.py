"""Renders what a profile's memory holds, and whether it grows."""

from collections.abc import Sequence

from palmtop.records.profile import LiveTensor, Report
from palmtop.reports import phrases
from palmtop.reports.charts import SERIES, Axis, Plot, Segment, Stack, series
from palmtop.reports.document import Block, Column, FieldList, Paragraph, Table
from palmtop.units import megabytes, shape

_COLUMNS = (
    Column("Largest tensors at the peak"),
    Column("Shape", numeric=True, minor=True),
    Column("Size", numeric=True),
)


def in_full(report: Report) -> list[Block]:
    memory = report.memory
    peak = report.peak_memory_mb
    blocks: list[Block] = [Paragraph(phrases.peak_memory(report))]
    if peak is not None:
        budget = Segment("budget", memory.budget_mb, f"{memory.budget_mb} MB", "ink" if memory.within_budget else "red")
        pieces = _parts(report) if memory.runtime_mb is not None else []
        blocks.append(
            Stack("Memory and its budget", pieces or [Segment("peak", peak, megabytes(peak), "blue")], budget)
        )
    stored = "" if memory.weights_mb is None else f"{megabytes(memory.weights_mb)} on disk, mapped as runs touch them"
    compiling = "" if memory.compiling_peak_mb is None else f"{megabytes(memory.compiling_peak_mb)}, in another process"
    blocks.append(FieldList([("Weights", stored), ("Compiling", compiling), ("Growth", growth(report))]))
    grows = any(warning.kind == "growth" for warning in report.warnings)
    if len(memory.resident_mb) > 1 and (grows or report.config.profiling_mode == "memory"):
        runs, resident = zip(*memory.resident_mb, strict=True)
        x = Axis.linear("runs", runs, tight=True)
        y = Axis.linear("MB resident", [0, *resident], steps=3)
        blocks.append(Plot("Resident memory over the runs", x, y, series(runs, resident), height=110))
    return [*blocks, tensors(memory.largest_tensors, visible_rows=4)]


def parts(report: Report) -> str:
    return ", ".join(f"{part.label} {part.text}" for part in _parts(report))


def growth(report: Report) -> str:
    mb = report.memory.growth_mb
    if mb is None:
        return ""
    return f"{'+' if mb > 0 else ''}{megabytes(mb)} over the runs" if mb else "none over the runs"


def tensors(largest: Sequence[LiveTensor], visible_rows: int | None = None) -> Table:
    rows = [[tensor.name, shape(tensor.shape), megabytes(tensor.mb)] for tensor in largest]
    return Table(_COLUMNS, rows, visible_rows)


def _parts(report: Report) -> list[Segment]:
    memory = report.memory
    weights = memory.weights_mb if memory.resident_weights_mb is None else memory.resident_weights_mb
    sizes = {"weights": weights, "arena": memory.arena_mb, "runtime": memory.runtime_mb}
    coloured = zip(sizes.items(), SERIES, strict=False)
    return [Segment(name, mb, megabytes(mb), colour) for (name, mb), colour in coloured if mb is not None]
