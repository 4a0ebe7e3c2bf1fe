"""Joins the modules of several instruction sets into one, in which identical functions appear only once."""

import re
from collections.abc import Iterable

from llvmlite import ir

from palmtop.backends.cpu.isa import Isa

_NAME = re.compile(r'@"([^"]+)"')


class Linker:
    """Add the modules slowest instruction set first: a shared function is compiled for the first set that has it."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self._definitions: dict[str, str] = {}  # by symbol
        self._copies: dict[str, list[tuple[Isa, str]]] = {}  # by a function's text without its name
        self._shared: dict[str, None] = {}  # an ordered set of the lines for intrinsics, constant tables and metadata

    def add(self, module: ir.Module, isa: Isa, entries: Iterable[str]) -> dict[str, str]:
        """Adds the functions named in `entries`, and all that they use. Returns the symbol of each entry."""
        symbols: dict[str, str] = {}
        self._shared |= dict.fromkeys(str(node) for node in module.metadata)

        def link(name: str) -> str:
            function = module.globals[name]
            if isinstance(function, ir.GlobalVariable) or function.is_declaration:
                self._shared[str(function)] = None
                return name
            if name not in symbols:
                text = _NAME.sub(lambda used: "@" if used[1] == name else f'@"{link(used[1])}"', str(function))
                symbols[name] = self._define(text, name, isa)
            return symbols[name]

        return {name: link(name) for name in entries}

    def __str__(self) -> str:
        return "\n".join([*self._definitions.values(), *self._shared])

    def _define(self, text: str, name: str, isa: Isa) -> str:
        """Returns the symbol of the function with this text. It reuses an earlier copy if `isa` can run that."""
        copies = self._copies.setdefault(text, [])
        for compiled_for, symbol in copies:
            if compiled_for.features <= isa.features:
                return symbol
        symbol = f"{self.prefix}_{isa.name.replace('-', '_')}_{name.removeprefix('palmtop_')}"
        features = ",".join(f"+{feature}" for feature in sorted(isa.llvm_features))
        head, body = text.split("\n", 1)
        head = head.replace("@", f'@"{symbol}"').replace("define void", "define hidden void")
        self._definitions[symbol] = f'{head} "target-features"="{features}"\n{body}'
        copies.append((isa, symbol))
        return symbol
