"""Reads the texts in a file: its lines, a column of CSV or TSV, or a key of JSON or JSON Lines."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from palmtop.errors import InputError

MAX_CHARACTERS = 100_000_000

_USUAL_NAMES = ("text", "texts", "sentence", "sentences", "query", "queries", "question", "prompt", "content")
_MAX_NAMES_SHOWN = 8
_FIRST_ROWS = 5  # The header is among them.
_SEPARATORS = {".csv": ",;\t|", ".tsv": "\t"}
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_NOT_SPACE = re.compile(r"\S")


def read_texts(path: Path, name: str | None) -> list[str]:
    """Return the file's texts, without the blank ones. `name` is the column or key that the user named, if any."""
    content = _read(path)
    suffix = path.suffix.lower()
    if not content.strip():
        found = []
    elif suffix in _SEPARATORS:
        found = _column(path, content, name)
    elif suffix in _JSON_SUFFIXES or (suffix != ".txt" and _starts_as_json(content)):  # A pipe has no suffix.
        found = _key(path, content, name)
    else:
        found = content.split("\n")
    texts = [text for text in map(str.strip, found) if text]
    if texts:
        return texts
    raise InputError(f"{path} has only blank texts or is empty. Give one text a line.")


def _read(path: Path) -> str:
    not_text = InputError(
        f"{path} is not UTF-8 text. Notepad's \"Unicode\" and Windows PowerShell's > write UTF-16. "
        "Save it as UTF-8 text, CSV or JSON, or give an .npz."
    )
    try:
        with path.open(encoding="utf-8-sig") as file:
            content = file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise not_text from None
    if "\0" in content:
        raise not_text
    if len(content) > MAX_CHARACTERS:
        raise InputError(f"{path} holds over {MAX_CHARACTERS:,} characters. A few hundred of its lines are enough.")
    return content


def _matching(names: Collection[str], wanted: str | None) -> list[str]:
    """The names that match the one the user asked for or, if they asked for none, that usually hold texts."""
    if wanted in names:
        return [name for name in names if name == wanted]
    accepted = _USUAL_NAMES if wanted is None else (wanted.strip().casefold(),)
    return [name for name in names if name.strip().casefold() in accepted]


def _ask_for_name(path: Path, noun: str, names: list[str], wanted: str | None) -> str:
    problem = f"does not say which {noun} holds the texts" if wanted is None else f"has no one {noun} {wanted!r}"
    shown = ", ".join(repr(name[:40]) for name in names[:_MAX_NAMES_SHOWN])
    more = " and more" if len(names) > _MAX_NAMES_SHOWN else ""
    return f"{path} {problem}. It has {shown}{more}. Name one, as in --inputs {path}:NAME."


def _column(path: Path, content: str, name: str | None) -> list[str]:
    """The texts in one column of a CSV or TSV file."""
    # A spreadsheet may put a title above the header, so the separator is chosen on more than the first line.
    start = content.lstrip().split("\n", _FIRST_ROWS)[:_FIRST_ROWS]
    separator = max(_SEPARATORS[path.suffix.lower()], key=lambda mark: _lines_split_alike(start, mark))
    rows = _rows(path, content, separator)
    if not rows:
        return []
    header_index = _header_index([cells for _, cells in rows[:_FIRST_ROWS]], name)
    header = rows[header_index][1]
    matches = _matching(header, name)
    if len(matches) == 1:
        column = header.index(matches[0])
        rows = rows[header_index + 1 :]
    elif name and name.isdecimal() and 1 <= int(name) <= len(header):
        column = int(name) - 1
    else:
        advice = f"If it has no header, give the column's number, as in {path}:1."
        raise InputError(f"{_ask_for_name(path, 'column', header, name)} {advice}")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {line} of {path} has {len(cells)} columns, not {len(header)}. Put a text that holds "
                f"{separator!r} in double quotes or, for one text a line, end the file's name in .txt."
            )
    return [cells[column] for _, cells in rows if column < len(cells)]


def _header_index(rows: list[list[str]], name: str | None) -> int:
    """Find the header among the first rows.

    It is usually the first row with several cells, since a title has only one. A column that the user named is looked
    for in the later rows too.
    """
    wide = [index for index, cells in enumerate(rows) if sum(map(bool, cells)) > 1]
    candidates = [*wide[:1], 0, *wide[1:]] if name and not name.isdecimal() else [*wide[:1], 0]
    return next((index for index in candidates if _matching(rows[index], name)), candidates[0])


def _lines_split_alike(lines: list[str], separator: str) -> int:
    """The largest number of lines that the separator splits into the same number of cells."""
    counts = [re.sub(r'"[^"]*"', "", line).count(separator) for line in lines]
    return max((counts.count(count) for count in counts if count), default=0)


def _rows(path: Path, content: str, separator: str) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line that it ends on."""
    reader = csv.reader(io.StringIO(content), delimiter=separator, skipinitialspace=True, strict=True)
    usual_limit = csv.field_size_limit(MAX_CHARACTERS)
    try:
        rows = [(reader.line_num, cells) for cells in reader]
    except csv.Error as error:
        if separator != "\t":
            raise InputError(f"Line {reader.line_num} of {path} is not valid CSV ({error}). Mend its quotes.") from None
        # Spreadsheets quote TSV as they do CSV. In data sets, a quotation mark is usually part of the text.
        rows = [(number, line.split("\t")) for number, line in enumerate(content.split("\n"), 1)]
    finally:
        csv.field_size_limit(usual_limit)
    return [(line, cells) for line, cells in rows if any(cell.strip() for cell in cells)]


def _starts_as_json(content: str) -> bool:
    return bool(re.match(r'\s*(\{\s*"[^"\n]*"\s*:|\[\s*(\{\s*"|"[^\n]*"\s*[,\]]))', content))


def _key(path: Path, content: str, name: str | None) -> list[str]:
    """The texts under one key of a JSON or JSON Lines file."""
    texts: dict[str, list[str]] = defaultdict(list)
    try:
        for value in _json_values(content):
            for key, text in _strings(value, ()):
                text.encode()  # JSON can hold half of a surrogate pair, which tokenizers refuse.
                texts[key].append(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON or JSON Lines ({error}). Mend it, or give a .txt file.") from None
    if not texts:
        raise InputError(f"{path} holds no texts. Give arrays of numbers in an .npz.")
    if name is None and len(texts) == 1:
        return next(iter(texts.values()))
    matches = _matching(texts, name) or [key for key in texts if _matching([key.rpartition(".")[2]], name)]
    if len(matches) != 1:
        raise InputError(_ask_for_name(path, "key", list(texts), name))
    return texts[matches[0]]


def _json_values(content: str) -> Iterator[object]:
    """Yield each top-level value: one for JSON, and many for JSON Lines, which is often saved as .json too."""
    decoder = json.JSONDecoder()
    end = 0
    while next_value := _NOT_SPACE.search(content, end):
        value, end = decoder.raw_decode(content, next_value.start())
        yield value


def _strings(value: object, keys: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Each string, with the keys that lead to it joined by dots. A list in a list is a row, with numbered columns."""
    if isinstance(value, str):
        yield ".".join(keys), value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _strings(item, keys if key.isdecimal() else (*keys, key))  # pandas numbers rows with keys
    elif isinstance(value, list):
        for item in value:
            is_row = isinstance(item, list)
            for number, cell in enumerate(item if is_row else [item], 1):
                yield from _strings(cell, (*keys, str(number)) if is_row else keys)
