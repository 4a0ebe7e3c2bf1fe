"""palmtop's files on a device.

    files/HASH     whole files, named by their content and kept for the next run, within a bound
    runs/HOST.PID  what one link is using: a claim on each of its files, an unfinished copy, and its inputs

A file gets its name only when all of it has arrived. A run's folder goes when its shell exits, or failing that,
when the next run finds that shell dead.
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
MAX_LENT_BYTES = 256 * MB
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
    """`run_folder` is this link's own, and is removed with everything in it when the link closes."""

    def __init__(self, link: Link) -> None:
        self._link, self._turn = link, threading.Lock()
        try:
            self.run_folder = link.run(OPEN.format(folder=link.folder)).strip("\n")
        except ScriptError as error:
            raise DeviceError(f"{error} Check that its storage is neither full nor read-only.") from None
        self._files = f"{self.run_folder.rsplit('/', 2)[0]}/files"
        self._lent: dict[str, int] = {}

    def provide(self, paths: Sequence[Path], progress: Progress) -> list[str]:
        """The device's path for each file, which is copied unless it is there. It stays while the link is open."""
        names = [content_name(path) for path in paths]
        with self._turn:
            free, held = self._list("".join(CLAIM.format(name=name) for name in names))
            files = zip(names, paths, strict=True)
            missing = {name: path for name, path in files if held.get(name) != path.stat().st_size}
            if needed := sum(path.stat().st_size for path in missing.values()):
                self._make_room(needed, free, held)
            if needed >= MB:
                progress(f"Copying {needed / MB:.0f} MB to {self._link.device}")
            for name, path in missing.items():
                self._copy(path, f"{self._files}/{name}")
        return [f"{self._files}/{name}" for name in names]

    def lend(self, path: Path) -> str:
        """The same for a file that goes when the link closes, or earlier to make way for others that are lent."""
        lent, size = f"{self.run_folder}/{content_name(path)}", path.stat().st_size
        with self._turn:
            if self._lent.pop(lent, None) is None:
                while self._lent and sum(self._lent.values()) + size > MAX_LENT_BYTES:
                    del self._lent[oldest := next(iter(self._lent))]
                    self._link.run(f"rm -f {shlex.quote(oldest)}")
                if size >= MB:
                    self._make_room(size, *self._list())
                self._copy(path, lent)
            self._lent[lent] = size
        return lent

    def _list(self, first: str = "") -> tuple[float, dict[str, int]]:
        """The free bytes, and the size of each file, starting with the one that was used longest ago."""
        disk, _, files = self._link.run(first + LIST).rpartition("--\n")
        free_kib = re.search(r"(\d+) +\d+% ", disk)  # If df does not say, a copy that fails will.
        rows = sorted(re.findall(r"(\d+) (\d+) files/(\w+)\n", files), key=lambda row: int(row[0]))
        return int(free_kib[1]) * 1024 if free_kib else math.inf, {name: int(size) for _, size, name in rows}

    def _make_room(self, needed: int, free: float, held: dict[str, int]) -> None:
        for name in list(held):
            if sum(held.values()) + needed <= MAX_BYTES and needed + SPARE_BYTES <= free:
                break
            free, held = self._list(UNLESS_CLAIMED.format(name=name))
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
