"""Minifies generated WGSL to about half its size, for a page to download."""

import re
from collections import Counter

_NAME = re.compile(r"\b[vn]\d+\b")
"""A name that the shader language generated."""
_SHORT_LET = re.compile(r"let (v\d+) = (.{,80});")
"""Only short expressions are inlined, since browsers limit how deeply expressions nest."""
_NEEDLESS_SPACE = re.compile(r"(?<=\W)\s+|\s+(?=\W)")
"""Generated code never has two operators side by side, so only words need a space between them."""


def minify(source: str) -> str:
    """Inline each value that only the next statement reads, shorten the vector types, and remove needless spaces."""
    mentions = Counter(_NAME.findall(source))
    lines: list[str] = []
    for line in map(str.strip, source.splitlines()):
        while lines and (inlined := _inline(lines[-1], line, mentions)):
            line = inlined
            lines.pop()
        lines.append(line)
    text = re.sub(r"vec4<([fiu])32>", r"vec4\1", "\n".join(lines))
    return _NEEDLESS_SPACE.sub("", text)


def _inline(previous: str, line: str, mentions: Counter[str]) -> str | None:
    """If `previous` defines a value that only `line` reads, return `line` with the value written in its place."""
    let = _SHORT_LET.fullmatch(previous)
    if not let or line.startswith("for"):  # A loop's header would compute the value again on every iteration.
        return None
    name, value = let.groups()
    if mentions[name] != 2 or name not in _NAME.findall(line):
        return None
    if not _NAME.search(value):  # A constant keeps its name, so that WGSL does not fold it: see `lang.const`.
        return None
    needs_brackets = " " in value or not value[0].isalpha()
    return re.sub(rf"\b{name}\b", f"({value})" if needs_brackets else value, line)
