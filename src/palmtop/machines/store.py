"""Manages palmtop's files on a device, in this layout:

    files/HASH     complete files, named by their content and cached for the next run, up to `MAX_BYTES` in all
    runs/HOST.PID  what one link is using: a claim on each cached file, a copy in progress, and temporary files

A file is renamed to its hash only when all of it has arrived, and a claimed file is never evicted. A run's folder is
removed when its shell exits, or failing that, when the next run finds that the shell is dead.
"""

import hashlib
import math
import re
import shlex
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

import xxhash

from palmtop.errors import DeviceError
from palmtop.machines.link import Link
from palmtop.machines.memory import MB
from palmtop.machines.process import Progress
from palmtop.machines.shell import ScriptError

MAX_BYTES = 2048 * MB
MAX_TEMPORARY_BYTES = 256 * MB
SPARE_BYTES = 64 * MB
"""Left free for the device's own use."""

OPEN = """
umask 077; host=$(uname -n); run="runs/$host.$$"
mkdir -p {folder}/files {folder}/runs && cd {folder} && {{
    for old in runs/"$host".*; do kill -0 "${{old##*.}}" 2>/dev/null || rm -rf "$old"; done
    trap 'rm -rf "$run"' EXIT; trap exit HUP PIPE TERM
    rm -rf "$run" && mkdir "$run" && echo "$PWD/$run"
}}"""
LIST = "{ df -Pk . 2>/dev/null; echo --; stat -c '%Y %s %n' files/* 2>/dev/null; true; }"
CLAIM = 'true >"$run/{name}.claim" && touch -c files/{name} && '
UNLESS_CLAIMED = 'set -- runs/*/{name}.claim; [ -e "$1" ] || rm -f files/{name} && '
FINISH = """
if [ "$(stat -c %s {part})" = {size} ]; then chmod 700 {part} && mv -f {part} {destination}
else echo "only part of a file arrived. Check the connection and try again."; false; fi"""


class Store:
    """The device's files as one link sees them. `run_folder` is private to the link, and is removed when it closes."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._lock = threading.Lock()
        try:
            self.run_folder = link.run(OPEN.format(folder=link.folder)).strip("\n")
        except ScriptError as error:
            raise DeviceError(f"{error} Check that its storage is neither full nor read-only.") from None
        self._files = f"{self.run_folder.rsplit('/', 2)[0]}/files"
        self._temporary: dict[str, int] = {}  # each temporary file's size, the least recently used first

    def provide(self, paths: Sequence[Path], progress: Progress) -> list[str]:
        """Copy the files that the device lacks, and return their paths there. They stay while the link is open."""
        names = [content_name(path) for path in paths]
        with self._lock:
            free, cached = self._list("".join(CLAIM.format(name=name) for name in names))
            files = zip(names, paths, strict=True)
            missing = {name: path for name, path in files if cached.get(name) != path.stat().st_size}
            needed = sum(path.stat().st_size for path in missing.values())
            if needed:
                self._free_space(needed, free, cached)
            if needed >= MB:
                progress(f"Copying {needed / MB:.0f} MB to {self._link.device}")
            for name, path in missing.items():
                self._copy(path, f"{self._files}/{name}")
        return [f"{self._files}/{name}" for name in names]

    def provide_temporary(self, path: Path) -> str:
        """Like `provide`, for a file that is removed when the link closes, or sooner if later ones need the space."""
        destination = f"{self.run_folder}/{content_name(path)}"
        size = path.stat().st_size
        with self._lock:
            if self._temporary.pop(destination, None) is None:
                while self._temporary and sum(self._temporary.values()) + size > MAX_TEMPORARY_BYTES:
                    oldest = next(iter(self._temporary))
                    del self._temporary[oldest]
                    self._link.run(f"rm -f {shlex.quote(oldest)}")
                if size >= MB:
                    self._free_space(size, *self._list())
                self._copy(path, destination)
            self._temporary[destination] = size
        return destination

    def _list(self, first: str = "") -> tuple[float, dict[str, int]]:
        """Run the script `first`, then return the free bytes and each cached file's size, least recently used first."""
        disk, _, files = self._link.run(first + LIST).rpartition("--\n")
        free_kib = re.search(r"(\d+) +\d+% ", disk)  # Without a figure from df, a full disk shows when a copy fails.
        rows = sorted(re.findall(r"(\d+) (\d+) files/(\w+)\n", files), key=lambda row: int(row[0]))
        return int(free_kib[1]) * 1024 if free_kib else math.inf, {name: int(size) for _, size, name in rows}

    def _free_space(self, needed: int, free: float, cached: dict[str, int]) -> None:
        """Evict unclaimed files, least recently used first, until `needed` more bytes fit."""
        for name in list(cached):
            if sum(cached.values()) + needed <= MAX_BYTES and needed + SPARE_BYTES <= free:
                break
            free, cached = self._list(UNLESS_CLAIMED.format(name=name))
        if needed + SPARE_BYTES > free:
            raise DeviceError(
                f"The storage of {self._link.device} is full: this needs {(needed + SPARE_BYTES) / MB:.0f} MB, "
                f"and {free / MB:.0f} MB is free. Free some space on it."
            )

    def _copy(self, source: Path, destination: str) -> None:
        part = f"{self.run_folder}/arriving"
        self._link.push(source, part)
        self._link.run(
            FINISH.format(part=shlex.quote(part), size=source.stat().st_size, destination=shlex.quote(destination))
        )


def content_name(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, cast("Callable[[], hashlib._Hash]", xxhash.xxh3_128)).hexdigest()
