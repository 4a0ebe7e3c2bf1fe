"""What a report says, apart from how a terminal or a page lays it out. No string here is ever read as markup."""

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
    text: str
    tone: Tone = "plain"


Words: TypeAlias = str | Span | Sequence["Words"]


def spans(words: Words) -> list[Span]:
    """The words in order, with whatever cannot be shown spelled out as an escape."""
    if isinstance(words, str):
        words = Span(words)
    if isinstance(words, Span):
        return [Span(visible(words.text), words.tone)] if words.text else []
    return [span for part in words for span in spans(part)]


def plain(words: Words) -> str:
    return "".join(span.text for span in spans(words))


def visible(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


@dataclass(frozen=True)
class Share:
    """A table's cell that draws a fraction of 1 as a bar, beside its text."""

    fraction: float
    text: str


class Column(NamedTuple):
    title: str
    numeric: bool = False
    minor: bool = False
    """Left out where there is no room."""


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[Sequence[Words | Share]]
    first: int | None = None
    """A terminal shows only so many rows, and a page folds the others away."""
    marked: int | None = None
    """The row that stands out."""


@dataclass(frozen=True)
class Facts:
    """Labelled lines. An empty one is left out."""

    lines: Sequence[tuple[str, Words]]

    @property
    def stated(self) -> list[tuple[str, Words]]:
        return [(label, words) for label, words in self.lines if spans(words)]


class Note(NamedTuple):
    title: Words
    detail: Words = ""
    tone: Tone = "plain"


@dataclass(frozen=True)
class Notes:
    notes: Sequence[Note]


@dataclass(frozen=True)
class Paragraph:
    words: Words


Block: TypeAlias = "Facts | Table | Notes | Paragraph | Plot | Stack"
"""A terminal leaves out the charts."""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    half: bool = False
    """On a wide page, it shares a row with its neighbour."""


class Tile(NamedTuple):
    """One of the few figures at the top of a page."""

    label: str
    value: str
    detail: str = ""
    tone: Tone = "plain"


@dataclass(frozen=True)
class Document:
    title: str
    answer: Words
    sections: Sequence[Section]
    context: Words = ""
    """A line under a page's answer: the setting, the date."""
    tiles: Sequence[Tile] = ()
    brief: Sequence[Section] | None = None
    """What a terminal shows in place of the sections."""
