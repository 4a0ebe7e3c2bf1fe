"""Fills an export's folder from templates."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from palmtop.backends.native.text import camel_case
from palmtop.backends.signature import Signature
from palmtop.exporting.targets import ExportRequest

_TEMPLATES = Path(__file__).parent / "templates"


class Bundle:
    """A folder being filled. In templates and paths, `@WORD@` stands for one of `words`."""

    def __init__(self, request: ExportRequest, folder: Path) -> None:
        self._folder = folder
        self.words = {"NAME": request.name, "CLASS": camel_case(request.name), "PRECISION": request.settings.precision}

    def path(self, name: str) -> Path:
        path = self._folder / self._filled(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, name: str, text: str) -> None:
        self.path(name).write_text(text, encoding="utf-8")

    def fill(self, templates: Mapping[str, str]) -> None:
        """From each template's name to the file's."""
        for template, name in templates.items():
            self.write(name, self._filled((_TEMPLATES / template).read_text(encoding="utf-8")))

    def _filled(self, text: str) -> str:
        return re.sub("@([A-Z_]+)@", lambda word: self.words[word[1]], text)


def format_interface(request: ExportRequest, signature: Signature, options: Mapping[str, str]) -> str:
    """For a README. Names are quoted inside a block of code, where no text is markup."""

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
