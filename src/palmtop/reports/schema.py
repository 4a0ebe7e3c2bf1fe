"""The JSON Schema of saved reports, generated from the records' own types."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from palmtop.reports.kinds import KINDS, view


def schema() -> dict[str, Any]:
    """Return the schema, in which a report matches the definition of exactly one kind."""
    records = [(view(kind).RECORD, "serialization") for kind in KINDS]
    references, definitions = models_json_schema(records, title="palmtop report")  # type: ignore[arg-type]
    return {"$schema": GenerateJsonSchema.schema_dialect, "oneOf": list(references.values()), **definitions}
