"""The results as tables for the terminal, and in full as JSON."""

import platform
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import median

import pydantic_core
from rich import box
from rich.console import Console
from rich.table import Column, Table

from benchmarks.cache import versions
from benchmarks.engines import engine_named
from benchmarks.results import CaseResult, Row, Timing, ratios
from benchmarks.timing import DROP_FACTOR
from palmtop.hardware import host, usable_cpus

QUIET_LOAD = 0.1  # In cores. Steady load skews the times without widening their spread.


def table_of(title: str, left: Sequence[str], right: Sequence[str]) -> Table:
    columns = [*map(Column, left), *(Column(header, justify="right") for header in right)]
    return Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD, collapse_padding=True)


def print_case(console: Console, result: CaseResult) -> None:
    rows = sorted((row for row in result.rows if row.runs), key=lambda row: row.timings[max(result.threads)].latency)
    has_startups = any(row.startups for row in rows)
    headers = [header for count in result.threads for header in (f"threads: {count}\nms", "\n±", "of\nlimit")]
    headers += ["agreement\nmean", "\nworst", "\ngate", "peak\nMiB"]
    headers += ["first\nresult, s", "empty\ncache, s"] if has_startups else []
    table = table_of(str(result.case), ["\nsetting"], headers)
    for row in rows:
        cells = [cell for count in result.threads for cell in timing_cells(row.timings[count])]
        peak = row.timings[max(result.threads)].peak_bytes
        cells += [*score_cells(row), f"{peak / 2**20:.0f}" if peak else ""]
        cells += startup_cells(row) if has_startups else []
        table.add_row(row.setting.name, *cells, style=None if row.setting.is_peer else "bold")
    console.print(table)
    for threads, measured in result.limits.items():
        limits = ", ".join(f"{kind} {limit / 1e9:.0f}" for kind, limit in measured.items())
        console.print(f"One core's limit beside the {threads}-thread rounds, in GOP/s: {limits}")
    if any(timing.dropped for row in rows for timing in row.timings.values()):
        console.print(f"* One round only: over {DROP_FACTOR}x slower than the best peer of its class")
    for count, load in result.other_load.items():
        if load > QUIET_LOAD:
            console.print(f"Other programs kept {load:.1f} cores busy (threads: {count}). Stop them and run again.")
    print_problems(console, result.rows)
    console.print()


def timing_cells(timing: Timing) -> list[str]:
    spread = "*" if timing.dropped else f"{timing.spread:.0%}" if len(timing.rounds) > 1 else ""
    return [f"{timing.latency * 1e3:.2f}", spread, f"{timing.share_of_limit:.0%}"]


def score_cells(row: Row) -> list[str]:
    assert row.score
    return [f"{row.score.mean:.5f}", f"{row.score.worst:.5f}", "pass" if row.passes_gate else "FAIL"]


def startup_cells(row: Row) -> list[str]:
    return [f"{median(row.startups):.2f}", "" if row.first_compilation is None else f"{row.first_compilation:.1f}"]


def print_scores(console: Console, title: str, rows: Sequence[Row]) -> None:
    table = table_of(title, ["setting"], ["mean agreement", "worst agreement", "gate"])
    for row in rows:
        if row.runs:
            table.add_row(row.setting.name, *score_cells(row))
    console.print(table)
    print_problems(console, rows)


def print_problems(console: Console, rows: Sequence[Row]) -> None:
    for row in rows:
        if not row.runs:
            console.print(
                f"{row.setting.name} {'failed' if row.failure else 'cannot run'}: {row.failure or row.unavailable}"
            )


def print_summary(console: Console, results: Sequence[CaseResult]) -> None:
    table = table_of(
        f"palmtop against the fastest peer, on {host().name}",
        ["\ncase", "\nthreads", "\npeer class", "\npeer", "\npalmtop"],
        ["\nspeed-up", "range over\nrounds", "of\nlimit", "speed-up\nat limit", "\ngoal"],
    )
    for result in results:
        case = result.case
        for index, ratio in enumerate(ratios(result)):
            table.add_row(
                "" if index else f"{Path(case.model.name).name} {case.shape}",
                str(ratio.threads),
                ratio.contest,
                ratio.peer,
                ratio.palmtop.partition("/")[2],
                f"{ratio.speedup:.2f}x",
                f"{ratio.lowest:.2f}-{ratio.highest:.2f}",
                f"{ratio.share_of_limit:.0%}",
                f"{ratio.at_limit:.2f}x",
                "" if ratio.goal is None else f"{ratio.goal}x {'met' if ratio.meets_goal else 'MISSED'}",
            )
        table.add_section()
    if table.row_count:
        console.print(table)


def write_json(path: Path, results: Sequence[CaseResult]) -> None:
    engines = dict.fromkeys(row.setting.engine for result in results for row in result.rows)
    packages = ["numpy", *(package for name in engines for package in engine_named(name).PACKAGES)]
    document = {
        "hardware": {"processor": repr(host()), "usable_cpus": usable_cpus(), "system": platform.platform()},
        "versions": {"python": platform.python_version(), **versions(packages)},
        "cases": [
            {
                **asdict(result),
                "linear_operations": result.case.linear_operations,
                "attention_operations": result.case.attention_operations,
                "rows": [asdict(row) | {"setting": row.setting._asdict()} for row in result.rows],
                "ratios": [asdict(ratio) for ratio in ratios(result)],
            }
            for result in results
        ],
    }
    path.write_bytes(pydantic_core.to_json(document, indent=1, inf_nan_mode="null"))
