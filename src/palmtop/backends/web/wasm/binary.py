"""Makes a module of LLVM's object file. With no other object to join, that is one already but for its imports."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from palmtop.errors import UnsupportedError

PAGE = 1 << 16
MAX_PAGES = 1 << 16

_HEADER_BYTES = 8
_CUSTOM, _IMPORTS, _CODE = 0, 2, 10
_FUNCTION, _TABLE, _MEMORY, _GLOBAL = range(4)
_BOUNDED, _SHARED = 1, 2
_HOST = {b"__linear_memory", b"__indirect_function_table", b"__stack_pointer", b"relax", b"stamp"}


class Module(NamedTuple):
    """Its memory is shared. A host without threads lowers the byte at `memory_flags` to 1."""

    code: bytes
    memory_flags: int
    table: int  # the functions that it calls by address
    data_bytes: int  # its constants, from address zero


def link(compiled: bytes) -> Module:
    code, memory_flags, table, pages = bytearray(compiled[:_HEADER_BYTES]), 0, 0, 0
    for kind, content in _sections(compiled):
        if kind == _IMPORTS:
            content, place, table, pages = _share_memory(content)
            memory_flags = len(code) + 1 + len(_number(len(content))) + place
        if kind != _CUSTOM:  # relocations, which already hold the values for an object that is linked alone
            code += bytes([kind]) + _number(len(content)) + content
    return Module(bytes(code), memory_flags, table, pages * PAGE)


def pieces(code: bytes) -> list[bytes]:
    """A module, cut before and after each of its functions."""
    reader = _Reader(code)
    reader.position = _HEADER_BYTES
    while reader.number() != _CODE:
        reader.sized()
    _, functions = reader.number(), reader.number()
    cuts = [0, reader.position]
    for _ in range(functions):
        reader.sized()
        cuts.append(reader.position)
    return [code[start:end] for start, end in pairwise([*cuts, len(code)])]


def _share_memory(imports: bytes) -> tuple[bytes, int, int, int]:
    """The new section, where the memory's flags lie in it, the table's length and the pages of data."""
    reader, start, end, table, pages = _Reader(imports), 0, 0, 0, 0
    for _ in range(reader.number()):
        _, name, kind = reader.sized(), reader.sized(), reader.number()
        if name not in _HOST:
            raise UnsupportedError(f"WebAssembly has no instruction for {name.decode()}, which this model needs.")
        if kind == _MEMORY:
            start, _, pages, end = reader.position, reader.number(), reader.number(), reader.position
        elif kind == _TABLE:
            *_, table = (reader.number() for _ in range(3))  # after its type and flags
        else:
            for _ in range({_FUNCTION: 1, _GLOBAL: 2}[kind]):
                reader.number()
    limits = bytes([_BOUNDED | _SHARED]) + _number(pages) + _number(MAX_PAGES)
    return imports[:start] + limits + imports[end:], start, table + 1, pages  # the first entry stays null


def _sections(compiled: bytes) -> Iterator[tuple[int, bytes]]:
    reader = _Reader(compiled[_HEADER_BYTES:])
    while reader.position < len(reader.data):
        yield reader.number(), reader.sized()


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0

    def number(self) -> int:
        """Unsigned LEB128."""
        byte, self.position = self.data[self.position], self.position + 1
        return byte if byte < 0x80 else byte - 0x80 + (self.number() << 7)

    def sized(self) -> bytes:
        size = self.number()
        self.position += size
        return self.data[self.position - size : self.position]


def _number(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _number(value >> 7)
