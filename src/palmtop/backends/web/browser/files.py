"""The files that a page needs, whether Python serves them or an export holds them: scripts, and a build's data."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from palmtop.backends.cache import Artifact

PLAN = "plan.json"
_HERE = Path(__file__).parent


def scripts(backends: Iterable[str]) -> dict[str, Path]:
    """The shared JavaScript and these backends' browser runtimes, keyed by the paths that they import each other by."""
    folders = {"runtime": _HERE / "runtime"} | {name: _HERE.parent / name / "js" for name in backends}
    return {f"{name}/{file.name}": file for name, folder in folders.items() for file in sorted(folder.glob("*.js"))}


def data_files(artifact: Artifact) -> dict[str, memoryview]:
    """The sections of a build that a browser runtime may fetch, by file name."""
    from palmtop.backends.layer_table import SECTION

    return {name: section for name, section in artifact.sections.items() if name != SECTION}
