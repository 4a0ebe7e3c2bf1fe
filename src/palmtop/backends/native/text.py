"""Spells users' text so that it stays text in generated code."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import PurePath

from palmtop.size_steps import SizeStep

_LONGEST_NAME = 48


def identifier(title: str) -> str:
    """`google/ViT-base` gives `vit_base_model`. The last word keeps it apart from every name of a system's."""
    stem = re.sub(r"\.onnx$", "", PurePath(title).name, flags=re.IGNORECASE)
    letters = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode().lower()
    words = re.findall("[a-z0-9]+", letters[:_LONGEST_NAME])
    name = "_".join([*words, "model"] if words[-1:] != ["model"] else words)
    return f"m{name}" if name[0].isdigit() else name


def camel_case(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def plain(text: str) -> str:
    """Without what C strings and UTF-8 cannot hold."""
    return re.sub("[\0\ud800-\udfff]", "\ufffd", text)


def c_string(text: str) -> str:
    """Octal escapes end by themselves, and a bare question mark could start a trigraph."""
    spelled = (chr(x) if 32 <= x < 127 and chr(x) not in '"\\?' else f"\\{x:03o}" for x in plain(text).encode())
    return f'"{"".join(spelled)}"'


def c_list(items: Iterable[object]) -> str:
    """An initialiser. C has no empty ones."""
    return f"{{{', '.join(map(str, items)) or 0}}}"


def c_size_step(step: SizeStep) -> str:
    """An initialiser for the `size_step` of c/size_steps.h."""
    kind, a, b = step
    return c_list([f"STEP_{kind.upper()}", a, b])


def java_string(text: str) -> str:
    """javac replaces `\\u` escapes before it reads a string, so quotes and line ends are written in octal."""

    def spell(unit: int) -> str:
        if 32 <= unit < 127 and chr(unit) not in '"\\':
            return chr(unit)
        return f"\\{unit:03o}" if unit < 256 else f"\\u{unit:04x}"

    units = memoryview(text.encode("utf-16-le", "surrogatepass")).cast("H")
    return f'"{"".join(map(spell, units))}"'


def swift_string(text: str) -> str:
    spelled = (x if " " <= x <= "~" and x not in '"\\' else f"\\u{{{ord(x):x}}}" for x in plain(text))
    return f'"{"".join(spelled)}"'
