"""The command: `python -m benchmarks.interfaces`."""

import argparse
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

from benchmarks.__main__ import positive
from benchmarks.cache import Cache, StepError
from benchmarks.interfaces import calls, scaling, starting
from benchmarks.interfaces.scaling import Growth
from benchmarks.interfaces.turns import Bench, Row
from palmtop.errors import PalmtopError
from palmtop.hardware import default_threads

RACES = {
    "import": starting.imports,
    "commands": starting.commands,
    "compile": starting.compiling,
    "python": calls.from_python,
    "c": calls.from_c,
    "java": calls.from_java,
    "javascript": calls.from_javascript,
}
GROWTHS = {"nodes": scaling.of_nodes, "runs": scaling.of_runs}
SECTIONS = (*RACES, *GROWTHS)


def duration(seconds: float) -> str:
    scale, unit = next(((x, unit) for x, unit in ((1, "s"), (1e-3, "ms")) if seconds >= x * 0.9995), (1e-6, "µs"))
    return f"{seconds / scale:#.3g}".rstrip(".") + f" {unit}"


def race_cells(row: Row) -> list[str]:
    peer = [duration(row.peer_seconds), f"{row.peer_seconds / row.seconds:.2f}x"] if row.peer_seconds else ["", ""]
    return [row.what, row.case, duration(row.seconds), row.peer, *peer]


def growth_cells(growth: Growth) -> list[str]:
    what, sizes, small, large = growth
    return [
        what,
        "{:,} to {:,}".format(*sizes),
        f"{duration(small.seconds)} to {duration(large.seconds)}",
        f"{large.seconds / small.seconds:.1f}x",
        f"{small.peak_bytes >> 20} to {large.peak_bytes >> 20}",
    ]


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As Markdown, each row as soon as it is measured."""
    for number, row in enumerate(rows):
        for cells in [row] if number else [headings, ["---"] * len(headings), row]:
            print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.interfaces",
        description="Time each way into palmtop beside its peer. Needs Linux on x86-64, cc, a JDK, npm and a browser.",
    )
    add = parser.add_argument
    add("-s", "--sections", nargs="+", choices=SECTIONS, default=SECTIONS, help="default: all")
    add("-t", "--threads", type=positive, default=default_threads(), metavar="N", help="default: %(default)s")
    add("--rounds", type=positive, default=3, metavar="N", help="turns that each side gets (default: 3)")
    add("--cache", type=Path, default=user_cache_path("palmtop-benchmarks"), metavar="DIR", help="default: %(default)s")
    arguments = parser.parse_args()
    cache = Cache(arguments.cache.resolve(), lambda text: print(text, file=sys.stderr))
    bench = Bench(cache, arguments.threads, arguments.rounds)
    races, growths = ([table[x] for x in table if x in arguments.sections] for table in (RACES, GROWTHS))
    try:
        with TemporaryDirectory() as empty:
            os.environ["PALMTOP_CACHE_DIR"] = empty
            headings = "What", "Model", "palmtop", "Peer", "Its time", "Speed-up"
            print_table(headings, (race_cells(row) for section in races for row in section(bench)))
            print()
            headings = "What grows", "From, to", "Time", "Growth", "Peak MiB"
            print_table(headings, (growth_cells(row) for section in growths for row in section(bench)))
    except (PalmtopError, StepError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
