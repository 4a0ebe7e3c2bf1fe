"""Reads a report or tuned settings as JSON, and says what is wrong with a file that is not."""

import json
import os
from collections.abc import Callable
from typing import Any, NoReturn

from palmtop.importers.files import LFS_POINTER
from palmtop.importers.paths import expand_home, printable


def read_json(path: str | os.PathLike[str], refusal: Callable[[str], Exception]) -> Any:
    """`refusal` makes the error from the fault, which is a sentence without its full stop."""
    name = printable(path)

    def refuse(constant: str) -> NoReturn:
        raise refusal(f"{name} holds {constant}, which is not a number in JSON")

    try:
        return json.loads(expand_home(path).read_bytes(), parse_constant=refuse)
    except OSError as error:
        raise refusal(f"Cannot read {name}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise refusal(f"{name} {_fault(error)}") from None
    except (ValueError, RecursionError):
        raise refusal(f"{name} is not JSON in UTF-8 or UTF-16") from None


def _fault(error: json.JSONDecodeError) -> str:
    text = error.doc.strip()
    if not text:
        return "is empty"
    if text.startswith(LFS_POINTER.decode()):
        return "is a Git LFS pointer, which `git lfs pull` replaces with the file itself"
    if not text.startswith("{"):
        return "is a page, not JSON" if text.startswith("<") else f"is not JSON: it starts with {text[:12]!a}"
    if text.count("{") > text.count("}") and "\n" not in error.doc[error.pos :].rstrip():
        return f"is cut short at line {error.lineno}"
    return f"is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg.lower()})"
