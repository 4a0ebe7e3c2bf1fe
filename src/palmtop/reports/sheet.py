"""Writes a record as CSV that a spreadsheet opens correctly and safely."""

import csv
import io
import math
from collections.abc import Mapping

from pydantic import BaseModel

from palmtop.reports.document import visible
from palmtop.reports.kinds import view_of

# A spreadsheet runs a cell that starts with one of these as a formula. Excel also accepts their full-width forms.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def render(record: BaseModel) -> bytes:
    """Encode as UTF-8 with a byte order mark, without which Excel assumes the system's code page."""
    rows = list(view_of(record).rows(record))
    columns = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    # Quoting all text keeps a semicolon or a tab in a name from starting a cell of its own.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)
    return text.getvalue().encode("utf-8-sig")


def flattened(fields: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    """Map the dotted path of each scalar in nested fields to its value. Lists are left out."""
    flat: dict[str, object] = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{name}.")
        elif not isinstance(value, list | tuple):
            flat[prefix + name] = value
    return flat


def _cell(value: object) -> object:
    if isinstance(value, float):
        return float(f"{value:.9g}") if math.isfinite(value) else ""
    if isinstance(value, int):
        return value
    text = "" if value is None else visible(str(value)).replace("\n", " ")
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
