"""What a page is given, by Python's server and by an export alike: the scripts, and the description of a model."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from palmtop.backends.signature import Signature, requirement_rule

if TYPE_CHECKING:
    from palmtop.backends.cache import Artifact
    from palmtop.graph import Graph

PLAN = "plan.json"
_HERE = Path(__file__).parent


def scripts(backends: Iterable[str]) -> dict[str, Path]:
    """The shell and these engines, by the paths that they import each other under."""
    folders = {"runtime": _HERE / "runtime"} | {name: _HERE.parent / name / "js" for name in backends}
    return {f"{name}/{file.name}": file for name, folder in folders.items() for file in sorted(folder.glob("*.js"))}


def data_files(artifact: Artifact) -> dict[str, memoryview]:
    from palmtop.backends.layer_table import SECTION

    return {name: section for name, section in artifact.sections.items() if name != SECTION}


def describe_model(graph: Graph) -> dict[str, Any]:
    """For `runtime/signature.js`."""
    from palmtop.graph import dims

    signature = Signature.of(graph)
    return {
        "inputs": [
            {"name": x.name, "type": x.dtype.name, "shape": x.shape, "default": x.default} for x in signature.inputs
        ],
        "outputs": [
            {"name": name, "type": x.dtype.name, "shape": list(map(dims.to_json, x.shape))}
            for name, x in graph.outputs.items()
        ],
        "symbols": [{"name": name, "least": least, "most": most} for name, (least, most) in signature.limits.items()],
        "requirements": [
            {"name": name, "size": dims.to_json(dim), "rule": requirement_rule(name, dim)}
            for name, dim in signature.requirements.items()
        ],
    }
