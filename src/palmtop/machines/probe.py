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
"""Answers questions in one round trip. One that starts with `/` is a path, with wildcards; any other is a command."""

MARK = "@palmtop@"


def probe_here(questions: Sequence[str], root: str = "") -> Facts:
    """The `Probe` of this machine. `root` is the folder that stands for `/`."""
    facts = {}
    for question in questions:
        if question.startswith("/"):
            for path in glob.glob(glob.escape(root) + question):  # noqa: PTH207
                facts[path.removeprefix(root)] = read_file(path).partition("\n")[0].strip()
        else:
            import subprocess

            facts[question] = subprocess.run(question, shell=True, capture_output=True, text=True, check=False).stdout
    return facts


def probe_through(run: Callable[[str], str]) -> Probe:
    """The `Probe` of the machine on which `run` executes a POSIX shell script and returns what it printed."""

    def probe(questions: Sequence[str]) -> Facts:
        commands = [question for question in questions if not question.startswith("/")]
        # Some paths were found on the device, so all but their wildcards is escaped.
        paths = " ".join(re.sub(r"([^\w/*\[\]-])", r"\\\1", path) for path in questions if path.startswith("/"))
        # Only built-in commands read the files: a process for each would cost a phone more than the model does.
        script = [f'for f in {paths}; do [ -e "$f" ] || continue; v=; read -r v <"$f"; echo "$f=$v"; done 2>/dev/null']
        script += [f"echo; echo {MARK}; {{ {command}; }} 2>/dev/null" for command in commands]
        files, *outputs = run("\n".join([*script, "true"])).split(f"\n{MARK}\n")
        facts = {path: text for path, _, text in (line.partition("=") for line in files.splitlines())}
        return facts | dict(zip(commands, outputs, strict=True))

    return probe


def number(text: str | None) -> float | None:
    """None for a fact that is missing or is not a number."""
    return float(text) if text and re.fullmatch(r"-?\d+(\.\d+)?", text.strip()) else None


def matching(facts: Facts, pattern: str) -> list[str]:
    """The paths in `facts` that the wildcards of `pattern` stand for."""
    return sorted(fnmatch.filter(facts, pattern))


def beside(path: str, name: str) -> str:
    """The path of the file called `name` in the folder of `path`."""
    return f"{path.rpartition('/')[0]}/{name}"
