"""palmtop's files on a device.

    files/HASH     whole files, named by their content and kept for the next run, within a bound
    runs/HOST.PID  what one link is using: a claim on each of its files, unfinished copies, and its inputs

A file gets its name only when all of it has arrived. A run's folder goes when its shell exits, or failing that,
when the next run finds that shell dead.
"""

import hashlib
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from shlex import quote
from typing import cast

import xxhash

from palmtop.errors import DeviceError
from palmtop.machines.link import Link
from palmtop.machines.memory import MB
from palmtop.machines.shell import ScriptError

MOST_BYTES = 2048 * MB
SPARE_BYTES = 64 * MB
"""Left free for the device's own use."""

OPEN = """
umask 077; host=$(uname -n); run="runs/$host.$$"
mkdir -p {folder}/files {folder}/runs && cd {folder} && {{
    for old in runs/"$host".*; do kill -0 "${{old##*.}}" 2>/dev/null || rm -rf "$old"; done
    trap 'rm -rf "$run"' EXIT; trap exit HUP PIPE TERM
    rm -rf "$run" && mkdir "$run" && echo "$PWD/$run"
}}"""
LIST = "df -Pk . && { stat -c '%Y %s %n' files/* 2>/dev/null; true; }"
UNLESS_CLAIMED = 'set -- runs/*/{name}.claim; [ -e "$1" ] || rm -f files/{name}'


class Store:
    """`run_folder` is this link's own, and is removed with everything in it when the link closes."""

    def __init__(self, link: Link) -> None:
        self._link, self._turn = link, threading.Lock()
        try:
            self.run_folder = link.run(OPEN.format(folder=link.folder)).strip("\n")
        except ScriptError as error:
            raise DeviceError(f"{error} Check that its storage is neither full nor read-only.") from None
        self._files = f"{self.run_folder.rsplit('/', 2)[0]}/files"

    def provide(self, files: Mapping[str, Path], progress: Callable[[str], None]) -> dict[str, str]:
        """Give the device's path of each of the files, by its content's name, copying those that it lacks.

        They stay at least until `release`.
        """
        with self._turn:
            claims = "".join(f': >"$run/{name}.claim"; touch -c files/{name}; ' for name in files)
            free, held = self._list(claims)
            sizes = {name: path.stat().st_size for name, path in files.items()}
            missing = {name: size for name, size in sizes.items() if held.get(name) != size}
            self._make_room(sum(missing.values()), free, held)
            if missing:
                progress(f"Copying {sum(missing.values()) / MB:.1f} MB to {self._link.device}")
            for name, size in missing.items():
                self._copy(files[name], name, size)
        return {name: f"{self._files}/{name}" for name in files}

    def release(self, names: Mapping[str, Path]) -> None:
        """Let these files make way for others."""
        self._link.run("rm -f " + " ".join(f'"$run/{name}.claim"' for name in names))

    def _list(self, first: str = "") -> tuple[int, dict[str, int]]:
        """The free bytes, and the size of each file, starting with the one that was used longest ago."""
        _, disk, *lines = self._link.run(first + LIST).splitlines()
        # The names before and after the figures may hold spaces.
        free_kib = int(disk.partition("% ")[0].split()[-2])
        rows = sorted((int(used), int(size), path) for used, size, path in (line.split(" ", 2) for line in lines))
        return free_kib * 1024, {path.removeprefix("files/"): size for _, size, path in rows}

    def _make_room(self, needed: int, free: int, held: dict[str, int]) -> None:
        if not needed:
            return
        for name in list(held):
            if sum(held.values()) + needed <= MOST_BYTES and needed + SPARE_BYTES <= free:
                break
            free, held = self._list(UNLESS_CLAIMED.format(name=quote(name)) + "; ")
        if needed + SPARE_BYTES > free:
            raise DeviceError(
                f"The storage of {self._link.device} is full: this needs {(needed + SPARE_BYTES) / MB:.0f} MB, "
                f"and {free / MB:.0f} MB is free. Free some space on it."
            )

    def _copy(self, source: Path, name: str, size: int) -> None:
        self._link.push(source, f"{self.run_folder}/{name}.part")
        part = f'"$run/{name}.part"'
        if int(self._link.run(f"stat -c %s {part}")) != size:
            raise DeviceError(f"Only part of a file reached {self._link.device}. Check the connection and try again.")
        self._link.run(f"chmod 700 {part} && mv -f {part} files/{name}")


def content_name(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, cast("Callable[[], hashlib._Hash]", xxhash.xxh3_128)).hexdigest()
