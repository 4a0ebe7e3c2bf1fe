"""Writes a user's text as Java and Swift string literals, escaped so that it can never become code."""

from palmtop.backends.native.c_literals import encodable


def java_string(text: str) -> str:
    """javac replaces `\\u` escapes before it reads a string, so quotes and line ends are written in octal."""

    def escape(unit: int) -> str:
        if _is_safe(chr(unit)):
            return chr(unit)
        return f"\\{unit:03o}" if unit < 256 else f"\\u{unit:04x}"

    utf16_units = memoryview(text.encode("utf-16-le", "surrogatepass")).cast("H")
    return '"' + "".join(map(escape, utf16_units)) + '"'


def swift_string(text: str) -> str:
    def escape(character: str) -> str:
        return character if _is_safe(character) else f"\\u{{{ord(character):x}}}"

    return '"' + "".join(map(escape, encodable(text))) + '"'


def _is_safe(character: str) -> bool:
    """Whether it is printable ASCII that stands for itself in a string literal."""
    return " " <= character <= "~" and character not in '"\\'
