"""Asks a machine, this one or another, for many small facts at once."""

import fnmatch
import glob
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from palmtop.hardware.local import read_file

Facts: TypeAlias = Mapping[str, str]
"""The first line of each file by its path, and the output of each command by its text.

A file that is missing is left out, and one that cannot be read is "".
"""

Probe: TypeAlias = Callable[[Sequence[str]], Facts]
"""Answers queries in one round trip. A query that starts with `/` is a path with wildcards; any other is a command."""

MARK = "@palmtop@"


def probe_here(queries: Sequence[str], root: str = "") -> Facts:
    """The `Probe` of this machine. Paths are looked up under `root`, so a folder can stand in for the file system."""
    facts = {}
    for query in queries:
        if query.startswith("/"):
            for path in glob.glob(glob.escape(root) + query):  # noqa: PTH207
                facts[path.removeprefix(root)] = read_file(path).partition("\n")[0].strip()
        else:
            import subprocess

            facts[query] = subprocess.run(query, shell=True, capture_output=True, text=True, check=False).stdout
    return facts


def probe_through(run: Callable[[str], str]) -> Probe:
    """Return the `Probe` of another machine, on which `run` executes a POSIX shell script and returns its output."""

    def probe(queries: Sequence[str]) -> Facts:
        commands = [query for query in queries if not query.startswith("/")]
        # Some paths came from the device itself, so everything except their wildcards is escaped.
        paths = " ".join(re.sub(r"([^\w/*\[\]-])", r"\\\1", path) for path in queries if path.startswith("/"))
        # Shell built-ins read the files, because starting a process for each would load a phone more than the model.
        script = [f'for f in {paths}; do [ -e "$f" ] || continue; v=; read -r v <"$f"; echo "$f=$v"; done 2>/dev/null']
        script += [f"echo; echo {MARK}; {{ {command}; }} 2>/dev/null" for command in commands]
        files, *outputs = run("\n".join([*script, "true"])).split(f"\n{MARK}\n")
        facts = {path: text for path, _, text in (line.partition("=") for line in files.splitlines())}
        return facts | dict(zip(commands, outputs, strict=True))

    return probe


def number(text: str | None) -> float | None:
    """Parse a fact as a number. Return None if it is missing or is not one."""
    return float(text) if text and re.fullmatch(r"-?\d+(\.\d+)?", text.strip()) else None


def matching(facts: Facts, pattern: str) -> list[str]:
    """Return the paths in `facts` that match the wildcards of `pattern`, sorted."""
    return sorted(fnmatch.filter(facts, pattern))


def beside(path: str, name: str) -> str:
    """Return the path of the file called `name` in the same folder as `path`."""
    return f"{path.rpartition('/')[0]}/{name}"
