"""Lays a document out for a terminal: the answer first, then the figures behind it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from palmtop.reports.document import BarCell, Block, Document, FieldList, Notes, Paragraph, StyledText, Table, spans
from palmtop.reports.kinds import view_of

if TYPE_CHECKING:
    from pydantic import BaseModel

_STYLES = {
    "strong": "bold", "figure": "bold green", "good": "green", "warning": "yellow", "bad": "red", "faint": "dim",
    "code": "cyan",
}  # fmt: skip
_UNLIMITED = 100_000
_INDENT = 2
_LABEL_WIDTH = 9


def summary(record: BaseModel, width: int | None = None) -> Text:
    """Return the record's summary. Without a `width`, as for a log, no line is wrapped and no column is left out."""
    return lay_out(view_of(record).document(record), width)


def lay_out(document: Document, width: int | None = None) -> Text:
    console = Console(width=width or _UNLIMITED)
    lines = _lines(console, styled(document.answer))
    for section in document.sections if document.brief is None else document.brief:
        parts = (part for block in section.blocks for part in _renderables(console, block))
        indented = (Padding.indent(part, _INDENT) for part in parts)
        body = [line for part in indented for line in _lines(console, part)]
        if body:
            lines += [Text(), *(_lines(console, styled(section.title, "bold")) if section.title else []), *body]
    return Text("\n").join(lines)


def styled(words: StyledText, style: str = "") -> Text:
    """Convert to Rich's text. It uses spans and not markup, so brackets in names and paths are shown as typed."""
    parts = ((span.text, _STYLES.get(span.tone, "")) for span in spans(words))
    return Text.assemble(*parts, style=style, overflow="fold")


def _lines(console: Console, renderable: RenderableType) -> list[Text]:
    rendered = console.render_lines(renderable, pad=False)
    lines = [Text.assemble(*((segment.text, segment.style or "") for segment in line)) for line in rendered]
    for line in lines:
        line.rstrip()
    return lines


def _renderables(console: Console, block: Block) -> Iterator[RenderableType]:
    match block:
        case Paragraph(words):
            yield styled(words)
        case FieldList() if block.non_empty:
            grid = Grid.grid(padding=(0, 2))
            for label, words in block.non_empty:
                grid.add_row(styled(label.ljust(_LABEL_WIDTH), "bold"), styled(words))
            yield grid
        case Notes(notes) if notes:
            grid = Grid.grid(padding=(0, 1))
            for title, detail, tone in notes:
                bullet = Text("!" if tone in ("warning", "bad") else "-", _STYLES.get(tone, ""))
                grid.add_row(bullet, styled([title, "\n" if spans(detail) else "", detail]))
            yield grid
        case Table() if block.rows:
            yield _fitted(console, block)
            hidden = len(block.rows) - len(block.rows[: block.visible_rows])
            if hidden:
                yield Text(f"and {hidden:,} more", "dim")


def _fitted(console: Console, table: Table) -> Grid:
    """Lay the table out, dropping minor columns from the right until no cell has to wrap."""
    kept = list(range(len(table.columns)))
    unbounded = console.options.update_width(_UNLIMITED)
    for index in reversed(range(len(table.columns))):
        needed = console.measure(_table(table, kept), options=unbounded).maximum + _INDENT
        if table.columns[index].minor and needed > console.width:
            kept.remove(index)
    return _table(table, kept)


def _table(table: Table, kept: list[int]) -> Grid:
    grid = Grid(box=None, padding=(0, 1), pad_edge=False, header_style="dim")
    for column in (table.columns[index] for index in kept):
        grid.add_column(styled(column.title), justify="right" if column.numeric else "left", no_wrap=column.numeric)
    for position, row in enumerate(table.rows[: table.visible_rows]):
        cells = (row[index] for index in kept)
        texts = (styled(cell.text if isinstance(cell, BarCell) else cell) for cell in cells)
        grid.add_row(*texts, style="bold" if position == table.highlighted_row else None)
    return grid
