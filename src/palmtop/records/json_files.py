"""Reads a saved report or tuned settings as JSON, and explains what is wrong with a file that cannot be parsed."""

import json
import os
from collections.abc import Callable
from typing import Any, NoReturn

from palmtop.importers.files import LFS_POINTER
from palmtop.importers.paths import expand_home, printable


def read_json(path: str | os.PathLike[str], make_error: Callable[[str], Exception]) -> Any:
    """Parse the file, or raise `make_error(problem)`, where `problem` is a sentence without its full stop."""
    name = printable(path)

    def reject_constant(constant: str) -> NoReturn:
        raise make_error(f"{name} holds {constant}, which is not a number in JSON")

    try:
        return json.loads(expand_home(path).read_bytes(), parse_constant=reject_constant)
    except OSError as error:
        raise make_error(f"Cannot read {name}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise make_error(f"{name} {_describe_problem(error)}") from None
    except (ValueError, RecursionError):
        raise make_error(f"{name} is not JSON in UTF-8 or UTF-16") from None


def _describe_problem(error: json.JSONDecodeError) -> str:
    text = error.doc.strip()
    if not text:
        return "is empty"
    if text.startswith(LFS_POINTER.decode()):
        return "is a Git LFS pointer, which `git lfs pull` replaces with the file itself"
    if not text.startswith("{"):
        return "is a page, not JSON" if text.startswith("<") else f"is not JSON: it starts with {text[:12]!a}"
    fails_on_last_line = "\n" not in error.doc[error.pos :].rstrip()
    if fails_on_last_line and text.count("{") > text.count("}"):
        return f"is cut short at line {error.lineno}"
    return f"is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg.lower()})"
