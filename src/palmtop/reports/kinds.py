"""The kinds of record, and the formats that each can be written in."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

from palmtop.errors import SettingsError

if TYPE_CHECKING:
    from pydantic import BaseModel

    from palmtop.reports.document import Document

KINDS = ("profile", "fleet", "tune", "compare", "bench", "inspect", "devices", "export")
COMMON_FORMATS = ("json", "html", "csv")
FORMATS = (*COMMON_FORMATS, "trace")


class RecordView(Protocol):
    """What the module `palmtop.reports.KIND` provides for each kind of record."""

    RECORD: type[BaseModel]

    def document(self, record: Any) -> Document: ...

    def rows(self, record: Any) -> Iterable[Mapping[str, object]]:
        """Yield the rows of the CSV file, each as a mapping from column to value."""


def view(kind: str) -> RecordView:
    return cast(RecordView, import_module(f"palmtop.reports.{kind}"))


def kind_of(record: BaseModel) -> str:
    """Return the record's kind. A profile has no `kind` field, because it was once the only record."""
    return getattr(record, "kind", "profile")


def view_of(record: BaseModel) -> RecordView:
    return view(kind_of(record))


def check_format(format: str, kind: str = "profile") -> None:
    if format not in FORMATS:
        raise SettingsError(f"--format cannot be {format!r}. Use {' or '.join(FORMATS)}.")
    if format == "trace" and kind != "profile":
        raise SettingsError(f"Only the profile of one device has a trace. Use {' or '.join(COMMON_FORMATS)}.")


def render(record: BaseModel, format: str = "json") -> bytes:
    check_format(format, kind_of(record))
    if format == "json":
        return (record.model_dump_json(indent=2) + "\n").encode()
    writer = {"html": "page", "csv": "sheet", "trace": "trace"}[format]
    return cast(bytes, import_module(f"palmtop.reports.{writer}").render(record))
