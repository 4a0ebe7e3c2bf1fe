"""The content of a report, independent of how a terminal or a page lays it out. No string is treated as markup."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from palmtop.reports.charts import Plot, Stack

Tone: TypeAlias = Literal["plain", "strong", "figure", "good", "warning", "bad", "faint", "code"]

# Control codes would drive a terminal, direction overrides would reorder a line, and UTF-8 has no lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Span:
    """A piece of text in one style."""

    text: str
    tone: Tone = "plain"


StyledText: TypeAlias = str | Span | Sequence["StyledText"]


def spans(words: StyledText) -> list[Span]:
    """Flatten the text into spans, with unprintable characters written as escapes."""
    if isinstance(words, str):
        words = Span(words)
    if isinstance(words, Span):
        return [Span(visible(words.text), words.tone)] if words.text else []
    return [span for part in words for span in spans(part)]


def plain(words: StyledText) -> str:
    """Return the text without its styles."""
    return "".join(span.text for span in spans(words))


def visible(text: str) -> str:
    """Write each unprintable character as an escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


@dataclass(frozen=True)
class BarCell:
    """A table cell that draws a fraction from 0 to 1 as a bar, beside its text."""

    fraction: float
    text: str


class Column(NamedTuple):
    title: str
    numeric: bool = False
    minor: bool = False
    """Whether the column is left out when the table is too wide."""


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[Sequence[StyledText | BarCell]]
    visible_rows: int | None = None
    """How many rows are shown at first. A terminal omits the others, and a page folds them away."""
    highlighted_row: int | None = None


@dataclass(frozen=True)
class FieldList:
    """Lines that each have a label and a value. A line whose value is empty is left out."""

    lines: Sequence[tuple[str, StyledText]]

    @property
    def non_empty(self) -> list[tuple[str, StyledText]]:
        return [(label, words) for label, words in self.lines if spans(words)]


class Note(NamedTuple):
    title: StyledText
    detail: StyledText = ""
    tone: Tone = "plain"


@dataclass(frozen=True)
class Notes:
    notes: Sequence[Note]


@dataclass(frozen=True)
class Paragraph:
    words: StyledText


Block: TypeAlias = "FieldList | Table | Notes | Paragraph | Plot | Stack"
"""One item of a section. A terminal leaves out the charts."""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    half_width: bool = False
    """Whether the section shares a row with its neighbour on a wide page."""


class KeyFigure(NamedTuple):
    """One of the few figures at the top of a page."""

    label: str
    value: str
    detail: str = ""
    tone: Tone = "plain"


@dataclass(frozen=True)
class Document:
    """A whole report. `answer` is the sentence that it opens with."""

    title: str
    answer: StyledText
    sections: Sequence[Section]
    context: StyledText = ""
    """The line under a page's answer, such as the setting and the date."""
    key_figures: Sequence[KeyFigure] = ()
    brief: Sequence[Section] | None = None
    """Shorter sections that a terminal shows instead of `sections`."""
