"""Folders for work in progress, which do not pile up even if their process is killed.

Each is locked while it is in use. The system drops the lock however the process ends, so whoever next makes a draft
in the same place can tell an abandoned one from a busy one, and removes it.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir

_PREFIX = ".palmtop-draft-"
_RANDOM_BYTES = 8


@contextmanager
def draft_folder(home: Path | None = None) -> Iterator[Path]:
    """An empty, private folder in `home` or among the temporary files. What is renamed out of it appears whole."""
    home = home or Path(gettempdir())
    for other in home.glob(_PREFIX + "[0-9a-f]" * 2 * _RANDOM_BYTES):
        with suppress(OSError), ExitStack() as held:
            _lock(other, held, fcntl.LOCK_NB)
            shutil.rmtree(other)
    with ExitStack() as held:
        while True:
            folder = home / f"{_PREFIX}{os.urandom(_RANDOM_BYTES).hex()}"
            folder.mkdir(mode=0o700)
            held.callback(shutil.rmtree, folder, ignore_errors=True)
            with suppress(OSError):  # A file system without locks lets nobody remove it either.
                _lock(folder, held)
            if folder.exists():  # Until it was locked, it looked abandoned.
                break
        yield folder


def _lock(folder: Path, held: ExitStack, flags: int = 0) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    held.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
