"""Compiled models on disk. The cache is disposable: whatever is wrong with it, the model is compiled again.

An entry is one file, written under another name and then renamed:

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
_PAGE = 16 << 10  # the largest in use
_PIECE = 64 << 10
"""Linux caches a file in pieces as large as those it was written or read ahead in, up to 2 MB, and one touch makes a
whole piece resident. Small pieces keep the unused rows of an embedding table out of a process's memory."""
_HASH_BYTES = 16

Write: TypeAlias = Callable[[memoryview], object]


class Section(NamedTuple):
    """Bytes that are produced piece by piece, so that they are never all in memory."""

    size: int
    produce: Callable[[Write], object]

    @staticmethod
    def of(data: bytes | mmap.mmap) -> "Section":
        return Section(len(data), lambda write: write(memoryview(data)))

    @staticmethod
    def of_json(content: object) -> "Section":
        return Section.of(json.dumps(content, separators=(",", ":"), allow_nan=False).encode())

    @staticmethod
    def of_file(path: Path) -> "Section":
        """The file may be deleted before the section is written."""
        with path.open("rb") as file:
            return Section.of(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) if path.stat().st_size else b"")

    def read(self) -> bytes:
        data = bytearray()
        self.produce(data.extend)
        return bytes(data)


class Build(NamedTuple):
    manifest: dict[str, Any]
    sections: Mapping[str, Section]


class Artifact(NamedTuple):
    """A build with its sections mapped into memory."""

    manifest: dict[str, Any]
    sections: Mapping[str, memoryview]


def entry_path(*key: object) -> Path:
    folder = expand_home(os.environ.get("PALMTOP_CACHE_DIR") or platformdirs.user_cache_dir("palmtop"))
    return folder / f"{xxhash.xxh3_128_hexdigest(ascii((key, _compiler_stamps())).encode())}{SUFFIX}"


def stamp(files: Iterable[str | Path]) -> Stamps:
    return {path: stamp_of(path) for path in map(str, files)}


def fetch(path: Path) -> Artifact | None:
    """The entry, if it is whole and every file that was looked for to build it is as it was."""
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
    """Map the build from a new entry, or hold it in memory if there is no path or it cannot be written."""
    sizes = {name: section.size for name, section in build.sections.items()}
    header = json.dumps({"manifest": build.manifest, "sources": sources, "sections": sizes}).encode()
    header = len(header).to_bytes(8, "little") + header
    parts = [Section.of(header), *build.sections.values()]
    size = sum(_paged(part.size) for part in parts) + _HASH_BYTES
    if path is not None:
        with suppress(OSError):
            return _artifact(_write_entry(path, parts, size))
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    _write_parts(parts, memory.write)
    return _artifact(memory)


def _write_entry(path: Path, parts: list[Section], size: int) -> mmap.mmap:
    from palmtop.machines.drafts import draft_folder

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    _make_room(path.parent, size)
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
    """For a file that will be mapped: see `_PIECE`."""

    def write_in_pieces(data: memoryview) -> None:
        for start in range(0, len(data), _PIECE):
            write(data[start : start + _PIECE])

    return write_in_pieces


def _write_parts(parts: list[Section], write: Write) -> None:
    for part in parts:
        part.produce(in_pieces(write))
        write(memoryview(bytes(-part.size % _PAGE)))


def _hash(file: BinaryIO, size: int) -> bytes:
    """Of each half of the first `size` bytes, taken at once because a start waits for it.

    It reads the file rather than its mapping, so that rows of a table that no run touches never count as memory.
    """
    halves = [(xxhash.xxh3_64(), start, end) for start, end in ((0, size // 2), (size // 2, size))]

    def read(digest: xxhash.xxh3_64, start: int, end: int) -> None:
        piece = memoryview(bytearray(_PIECE))
        with suppress(OSError):  # what cannot be read will not match
            for offset in range(start, end, _PIECE):
                digest.update(piece[: os.preadv(file.fileno(), [piece[: end - offset]], offset)])

    with suppress(AttributeError):  # not on macOS
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)  # no reading ahead: see `_PIECE`
    helper = threading.Thread(target=read, args=halves[1])
    helper.start()
    read(*halves[0])
    helper.join()
    return b"".join(digest.digest() for digest, _, _ in halves)


def _header(memory: mmap.mmap) -> Any:
    return json.loads(memory[8 : 8 + _header_bytes(memory)])


def _header_bytes(memory: mmap.mmap) -> int:
    return int.from_bytes(memory[:8], "little")


def _artifact(memory: mmap.mmap) -> Artifact:
    header, start, sections = _header(memory), _paged(8 + _header_bytes(memory)), {}
    for name, size in header["sections"].items():
        sections[name] = memoryview(memory)[start : start + size]
        start += _paged(size)
    return Artifact(header["manifest"], sections)


def _paged(size: int) -> int:
    return size + -size % _PAGE


def _make_room(folder: Path, size: int) -> None:
    """Remove the least recently used entries. Nothing else is touched."""
    entries = []
    for path in folder.glob("[0-9a-f]" * 32 + SUFFIX):
        with suppress(FileNotFoundError):  # another process may be doing the same
            entries.append((path.stat().st_mtime, path.stat().st_size, path))
    for _, entry_size, path in sorted(entries, reverse=True):
        size += entry_size
        if size > MAX_BYTES:
            path.unlink(missing_ok=True)


@cache
def _compiler_stamps() -> Stamps:
    folders = os.walk(Path(__file__).parent.parent)
    return stamp(sorted(f"{folder}/{name}" for folder, _, names in folders for name in names if name.endswith(".py")))
