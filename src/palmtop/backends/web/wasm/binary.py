"""Reads and edits WebAssembly's binary format, so that no linker is needed.

An object file from LLVM is already a valid module if it refers to no other object. Linking it only takes dropping the
relocations, and declaring its memory as shared.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from palmtop.errors import UnsupportedError

PAGE = 1 << 16
MAX_PAGES = 1 << 16

_HEADER_BYTES = 8  # the magic number and the version
_CUSTOM_SECTION, _IMPORT_SECTION, _CODE_SECTION = 0, 2, 10
_FUNCTION, _TABLE, _MEMORY, _GLOBAL = range(4)  # the kinds of import
_HAS_MAXIMUM, _SHARED = 1, 2  # the flags of a memory
_PROVIDED_IMPORTS = {b"__linear_memory", b"__indirect_function_table", b"__stack_pointer", b"relax", b"stamp"}
"""What the browser runtime gives a module. Any other import is a C library function that LLVM has fallen back on."""


class LinkedModule(NamedTuple):
    """A module that imports a shared memory."""

    code: bytes
    memory_flags: int  # the offset of the memory's flags in `code`; a page without threads clears `_SHARED` there
    table: int  # the length of its table of functions that are called by address
    data_bytes: int  # the size of its constants, which start at address zero


class _Imports(NamedTuple):
    """An import section, and what was read from it."""

    section: bytes
    memory_flags: int  # an offset in `section`
    table_length: int
    data_pages: int


def link(object_file: bytes) -> LinkedModule:
    code = bytearray(object_file[:_HEADER_BYTES])
    memory_flags = table_length = data_pages = 0
    for kind, content in _sections(object_file):
        if kind == _CUSTOM_SECTION:
            continue  # These are relocations. The code already holds the right values for an object that is alone.
        code.append(kind)
        if kind == _IMPORT_SECTION:
            content, flags_in_section, table_length, data_pages = _share_memory(content)
            memory_flags = len(code) + len(_leb128(len(content))) + flags_in_section
        code += _leb128(len(content)) + content
    return LinkedModule(bytes(code), memory_flags, table_length, data_pages * PAGE)


def split_at_functions(code: bytes) -> list[bytes]:
    """Cut a module into pieces: all that comes before its function bodies, each body, and all that comes after."""
    reader = _Reader(code, _HEADER_BYTES)
    while reader.number() != _CODE_SECTION:
        reader.sized_bytes()
    reader.number()  # the section's size
    function_count = reader.number()
    cuts = [0, reader.position]
    for _ in range(function_count):
        reader.sized_bytes()
        cuts.append(reader.position)
    return [code[start:end] for start, end in pairwise([*cuts, len(code)])]


def _share_memory(section: bytes) -> _Imports:
    """Rewrite an import section so that its memory is shared, and can grow to the largest size."""
    reader = _Reader(section)
    memory_start = memory_end = table_length = data_pages = 0
    for _ in range(reader.number()):
        reader.sized_bytes()  # the module that it is imported from
        name = reader.sized_bytes()
        kind = reader.number()
        if name not in _PROVIDED_IMPORTS:
            raise UnsupportedError(f"WebAssembly has no instruction for {name.decode()}, which this model needs.")
        if kind == _MEMORY:
            memory_start = reader.position
            reader.number()  # the flags
            data_pages = reader.number()
            memory_end = reader.position
        elif kind == _TABLE:
            reader.number()  # the type of its elements
            reader.number()  # the flags
            table_length = reader.number()
        else:
            reader.number()  # the function's or the global's type
            if kind == _GLOBAL:
                reader.number()  # whether it is mutable
    memory = bytes([_HAS_MAXIMUM | _SHARED]) + _leb128(data_pages) + _leb128(MAX_PAGES)
    rewritten = section[:memory_start] + memory + section[memory_end:]
    return _Imports(rewritten, memory_start, table_length + 1, data_pages)  # The table's first entry stays null.


def _sections(module: bytes) -> Iterator[tuple[int, bytes]]:
    """The kind and the content of each section."""
    reader = _Reader(module, _HEADER_BYTES)
    while reader.position < len(module):
        yield reader.number(), reader.sized_bytes()


class _Reader:
    def __init__(self, data: bytes, position: int = 0) -> None:
        self._data = data
        self.position = position

    def number(self) -> int:
        """Read an unsigned LEB128 integer: seven bits to a byte, lowest first, with the top bit set if more follow."""
        byte = self._data[self.position]
        self.position += 1
        return byte if byte < 0x80 else byte - 0x80 + (self.number() << 7)

    def sized_bytes(self) -> bytes:
        """Read a length, and then that many bytes."""
        size = self.number()
        self.position += size
        return self._data[self.position - size : self.position]


def _leb128(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _leb128(value >> 7)
