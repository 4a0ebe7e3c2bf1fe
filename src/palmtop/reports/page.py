"""Lays a document out as one HTML page that needs no script, web font or network."""

import re
from functools import cache

import jinja2
from markupsafe import Markup
from pydantic import BaseModel

from palmtop.reports.document import Document, spans, visible
from palmtop.reports.kinds import kind_of, view_of

MAX_ROWS = 250
"""The most rows that a table shows. JSON and CSV keep them all."""


def render(record: BaseModel) -> bytes:
    return lay_out(view_of(record).document(record), kind_of(record)).encode()


def lay_out(document: Document, kind: str) -> str:
    return _environment().get_template("page.html").render(document=document, kind=kind, max_rows=MAX_ROWS)


def _breakable(text: str) -> Markup:
    """Mark where a long layer name may wrap, so that it breaks at punctuation and not in the middle of a word."""
    return Markup("<wbr>").join(re.split(r"(?<=[./+])(?=[^\W\d])|(?<=:)", text) if len(text) > 12 else [text])


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("palmtop.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
    )
    environment.filters |= {
        "spans": spans,
        "breakable": _breakable,
        "type": lambda value: type(value).__name__,
    }
    return environment
