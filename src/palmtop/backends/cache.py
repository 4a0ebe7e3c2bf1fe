"""The cache of compiled models on disk. It is disposable: if anything is wrong with an entry, it is compiled again.

An entry is one file. It is written under a temporary name and then renamed, so no reader sees half of one:

    length of the header (8 bytes) | header (JSON) | each section, page-aligned | hash of all that (16 bytes)
"""

import json
import mmap
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import platformdirs
import xxhash

from palmtop.importers.paths import expand_home
from palmtop.importers.stamps import Stamps, stamp_of

MAX_BYTES = 8 << 30
SUFFIX = ".palmtop"
_PAGE = 16 << 10  # the largest page size of any supported system
_PIECE = 64 << 10
"""Entries are read and written this many bytes at a time.

Linux keeps a file in its page cache in pieces as large as those that it was written or read ahead in, up to 2 MB, and
touching one byte of a mapping makes its whole piece resident. Small pieces keep the unused rows of an embedding table
out of a process's memory.
"""
_LENGTH_BYTES = 8
_HASH_BYTES = 16

Write: TypeAlias = Callable[[memoryview], object]


class Section(NamedTuple):
    """A named part of a build, such as its weights. It is produced piece by piece, so it is never all in memory."""

    size: int
    produce: Callable[[Write], object]  # calls the function that it is given with each piece, in order

    @staticmethod
    def of(data: bytes | mmap.mmap) -> "Section":
        return Section(len(data), lambda write: write(memoryview(data)))

    @staticmethod
    def of_json(content: object) -> "Section":
        return Section.of(json.dumps(content, separators=(",", ":"), allow_nan=False).encode())

    @staticmethod
    def of_file(path: Path) -> "Section":
        """The file is mapped at once, so it may be deleted before the section is written."""
        with path.open("rb") as file:
            return Section.of(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) if path.stat().st_size else b"")

    def read(self) -> bytes:
        data = bytearray()
        self.produce(data.extend)
        return bytes(data)


class Build(NamedTuple):
    """What a backend compiles a model to."""

    manifest: dict[str, Any]  # anything that JSON can hold
    sections: Mapping[str, Section]


class Artifact(NamedTuple):
    """A stored `Build`, with its sections mapped into memory."""

    manifest: dict[str, Any]
    sections: Mapping[str, memoryview]


def entry_path(*key: object) -> Path:
    """Where the entry for this key belongs. Any change to palmtop's own source gives another path."""
    folder = expand_home(os.environ.get("PALMTOP_CACHE_DIR") or platformdirs.user_cache_dir("palmtop"))
    digest = xxhash.xxh3_128_hexdigest(ascii((key, _compiler_stamps())).encode())
    return folder / f"{digest}{SUFFIX}"


def stamp(files: Iterable[str | Path]) -> Stamps:
    """The stamp of each file, which changes when the file does."""
    return {path: stamp_of(path) for path in map(str, files)}


def fetch(path: Path) -> Artifact | None:
    """Map an entry. Returns None if it is missing or damaged, or if any file that it was built from has changed."""
    try:
        with path.open("rb") as file:
            memory = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            if _hash(file, len(memory) - _HASH_BYTES) != memory[-_HASH_BYTES:]:
                return None
        sources = _header(memory)["sources"]
        if stamp(sources) != sources:
            return None
    except (OSError, ValueError):  # an empty file cannot be mapped
        return None
    with suppress(OSError):
        os.utime(path)  # marks it as recently used
    return _artifact(memory)


def store(path: Path | None, build: Build, sources: Stamps) -> Artifact:
    """Write the build as a new entry and map it. With no path, or one that cannot be written, it is kept in memory."""
    sizes = {name: section.size for name, section in build.sections.items()}
    header = json.dumps({"manifest": build.manifest, "sources": sources, "sections": sizes}).encode()
    header = len(header).to_bytes(_LENGTH_BYTES, "little") + header
    parts = [Section.of(header), *build.sections.values()]
    size = sum(_page_aligned(part.size) for part in parts) + _HASH_BYTES
    if path is not None:
        with suppress(OSError):
            return _artifact(_write_entry(path, parts, size))
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    _write_parts(parts, memory.write)
    return _artifact(memory)


def _write_entry(path: Path, parts: list[Section], size: int) -> mmap.mmap:
    from palmtop.machines.drafts import draft_folder

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    _evict(path.parent, size)
    with draft_folder(path.parent) as folder:
        draft = folder / path.name
        with open(draft, "x+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            _write_parts(parts, file.write)
            file.flush()
            file.write(_hash(file, file.tell()))
            file.flush()
            memory = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        draft.replace(path)
    return memory


def in_pieces(write: Write) -> Write:
    """Wrap `write` so that it writes small pieces, as it should for a file that will be mapped: see `_PIECE`."""

    def write_in_pieces(data: memoryview) -> None:
        for start in range(0, len(data), _PIECE):
            write(data[start : start + _PIECE])

    return write_in_pieces


def _write_parts(parts: list[Section], write: Write) -> None:
    for part in parts:
        part.produce(in_pieces(write))
        write(memoryview(bytes(-part.size % _PAGE)))


def _hash(file: BinaryIO, size: int) -> bytes:
    """Hash the first `size` bytes of the file. Every cached start waits for this, so two threads hash a half each.

    It reads the file rather than its mapping, so that the rows of a table that no run touches never count as memory.
    """
    halves = [(xxhash.xxh3_64(), start, end) for start, end in ((0, size // 2), (size // 2, size))]

    def read(digest: xxhash.xxh3_64, start: int, end: int) -> None:
        piece = memoryview(bytearray(_PIECE))
        with suppress(OSError):  # If a piece cannot be read, the hash will not match.
            for offset in range(start, end, _PIECE):
                digest.update(piece[: os.preadv(file.fileno(), [piece[: end - offset]], offset)])

    with suppress(AttributeError):  # macOS has no posix_fadvise.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)  # turns off read-ahead: see `_PIECE`
    helper = threading.Thread(target=read, args=halves[1])
    helper.start()
    read(*halves[0])
    helper.join()
    return b"".join(digest.digest() for digest, _, _ in halves)


def _header(memory: mmap.mmap) -> Any:
    return json.loads(memory[_LENGTH_BYTES : _header_end(memory)])


def _header_end(memory: mmap.mmap) -> int:
    return _LENGTH_BYTES + int.from_bytes(memory[:_LENGTH_BYTES], "little")


def _artifact(memory: mmap.mmap) -> Artifact:
    header = _header(memory)
    start = _page_aligned(_header_end(memory))
    sections = {}
    for name, size in header["sections"].items():
        sections[name] = memoryview(memory)[start : start + size]
        start += _page_aligned(size)
    return Artifact(header["manifest"], sections)


def _page_aligned(size: int) -> int:
    return size + -size % _PAGE


def _evict(folder: Path, new_bytes: int) -> None:
    """Delete the least recently used entries until a new one fits in `MAX_BYTES`. No other file is touched."""
    entries = []
    for path in folder.glob("[0-9a-f]" * 32 + SUFFIX):
        with suppress(FileNotFoundError):  # another process may be doing the same
            entries.append((path.stat().st_mtime, path.stat().st_size, path))
    total = new_bytes
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)


@cache
def _compiler_stamps() -> Stamps:
    """The stamps of all palmtop's Python files."""
    folders = os.walk(Path(__file__).parent.parent)
    return stamp(sorted(f"{folder}/{name}" for folder, _, names in folders for name in names if name.endswith(".py")))
