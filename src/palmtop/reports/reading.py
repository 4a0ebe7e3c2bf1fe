"""Open a saved report of any kind and any earlier version."""

import os

from pydantic import BaseModel, ValidationError

from palmtop.errors import InputError
from palmtop.importers.paths import printable
from palmtop.records.json_files import read_json
from palmtop.reports.kinds import KINDS, view

_REMEDY = "Give a report that palmtop saved as JSON."


def read_report(path: str | os.PathLike[str]) -> BaseModel:
    """Return the saved record: a `palmtop.Report` for a profile, or else that of the command that saved it."""
    name = printable(path)
    fields = read_json(path, lambda fault: InputError(f"{fault}. {_REMEDY}"))
    if isinstance(fields, dict) and "traceEvents" in fields:
        raise InputError(f"{name} is a trace, which opens at ui.perfetto.dev. {_REMEDY}")
    if not isinstance(fields, dict) or type(fields.get("schema_version")) not in (int, float):
        raise InputError(f"{name} is JSON, but has no schema_version number, so it is not a report. {_REMEDY}")
    kind = fields.get("kind", "profile")
    version = fields["schema_version"]
    if kind not in KINDS:
        raise InputError(f"{name} is a report of kind {kind!r}, which this palmtop does not know. Upgrade palmtop.")
    record = view(kind).RECORD
    newest = record.model_fields["schema_version"].default
    if version > newest:
        raise InputError(
            f"{name} has schema version {version}, and this palmtop reads up to {newest}. Upgrade palmtop."
        )
    try:
        return record.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        others = error.error_count() - 1
        field = ".".join(map(str, first["loc"]))
        cause = f"{field} is missing" if first["type"] == "missing" else f"{field} is wrong ({first['msg'].lower()})"
        more = f", and so are {others} more fields" if others else ""
        raise InputError(f"{name} is not a whole {kind} report: {cause}{more}. {_REMEDY}") from None
