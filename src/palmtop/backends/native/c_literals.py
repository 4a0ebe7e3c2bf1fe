"""Writes values as C literals. Text from a user's model is escaped, so that it can never become code."""

import re
from collections.abc import Iterable

from palmtop.size_steps import SizeStep


def encodable(text: str) -> str:
    """Replace the characters that a C string of UTF-8 cannot hold: NUL and lone surrogates."""
    return re.sub("[\0\ud800-\udfff]", "\ufffd", text)


def c_string(text: str) -> str:
    """A string literal of the text's UTF-8 bytes.

    Escapes are octal, because a hexadecimal one would swallow any digits that follow it. Question marks are escaped
    too, because two of them could start a trigraph.
    """

    def escape(byte: int) -> str:
        is_safe = 32 <= byte < 127 and chr(byte) not in '"\\?'
        return chr(byte) if is_safe else f"\\{byte:03o}"

    return '"' + "".join(map(escape, encodable(text).encode())) + '"'


def c_list(items: Iterable[object]) -> str:
    """An initialiser in braces. C has no empty ones, so no items give `{0}`."""
    return "{" + (", ".join(map(str, items)) or "0") + "}"


def c_size_step(step: SizeStep) -> str:
    """An initialiser for the `size_step` of exporting/c/size_steps.h."""
    kind, a, b = step
    return c_list([f"STEP_{kind.upper()}", a, b])
