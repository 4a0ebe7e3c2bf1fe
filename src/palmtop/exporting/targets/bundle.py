"""Fills an export's folder from templates."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from palmtop.backends.signature import Signature
from palmtop.exporting.naming import camel_case
from palmtop.exporting.targets import ExportRequest

_TEMPLATES = Path(__file__).parents[1] / "templates"


class Bundle:
    """An export's folder while it is filled. In templates and paths, `@WORD@` is replaced by `words["WORD"]`."""

    def __init__(self, request: ExportRequest, folder: Path) -> None:
        self._folder = folder
        self.words = {"NAME": request.name, "CLASS": camel_case(request.name), "PRECISION": request.settings.precision}

    def path(self, name: str) -> Path:
        """The path for a file of the export. Its folder is created."""
        path = self._folder / self._substitute(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, name: str, text: str) -> None:
        self.path(name).write_text(text, encoding="utf-8")

    def fill(self, templates: Mapping[str, str]) -> None:
        """Write a file from each template. `templates` maps the template's name to the file's."""
        for template, name in templates.items():
            self.write(name, self._substitute((_TEMPLATES / template).read_text(encoding="utf-8")))

    def _substitute(self, text: str) -> str:
        return re.sub("@([A-Z_]+)@", lambda word: self.words[word[1]], text)


def format_interface(request: ExportRequest, signature: Signature, options: Mapping[str, str]) -> str:
    """List the model's inputs, outputs, limits and options for a README.

    The lines are indented as a block of code, so that no name is read as Markdown.
    """

    def line(role: str, name: str, dtype: object, shape: Sequence[object], note: str = "") -> str:
        sizes = json.dumps(", ".join(map(str, shape)))[1:-1]
        return f"    {role:<7}{json.dumps(name)}: {dtype} [{sizes}]{note}"

    def default(value: int | None) -> str:
        return "" if value is None else f", all {value} if left out"

    return "\n".join(
        [
            f"    model  {json.dumps(request.title)}, {request.settings.backend}, {request.settings.precision}",
            *(line("input", spec.name, spec.dtype, spec.shape, default(spec.default)) for spec in signature.inputs),
            *(line("output", name, node.dtype, node.shape) for name, node in request.graph.outputs.items()),
            *(
                f"    limit  {json.dumps(name)}: {low} to {high}"
                for name, (low, high) in signature.limits.items()
                if high
            ),
            *(f"    option {name}: {json.dumps(value)} by default" for name, value in options.items()),
        ]
    )
