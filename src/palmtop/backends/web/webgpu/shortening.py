"""The same WGSL in about half the bytes, for a page to download."""

import re
from collections import Counter

_NAME = re.compile(r"\b[vn]\d+\b")
_LET = re.compile(r"let (v\d+) = (.{,80});")
"""Only a short one, since browsers limit how deeply expressions nest."""
_NEEDLESS_SPACE = re.compile(r"(?<=\W)\s+|\s+(?=\W)")
"""No two operators stand side by side, so only words need to be kept apart."""


def shortened(source: str) -> str:
    """A value that only the next statement reads is written there. A constant keeps its name: see `lang.const`."""
    mentions, lines = Counter(_NAME.findall(source)), list[str]()
    for line in map(str.strip, source.splitlines()):
        while lines and not line.startswith("for") and (let := _LET.fullmatch(lines[-1])):
            name, value = let.groups()
            if mentions[name] != 2 or name not in _NAME.findall(line) or not _NAME.search(value):
                break
            line = re.sub(rf"\b{name}\b", value if " " not in value and value[0].isalpha() else f"({value})", line)
            lines.pop()
        lines.append(line)
    return _NEEDLESS_SPACE.sub("", re.sub(r"vec4<([fiu])32>", r"vec4\1", "\n".join(lines)))
