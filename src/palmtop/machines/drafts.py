"""Temporary folders for work in progress, which are cleaned up even if their process is killed.

Each folder is locked while it is in use, and the system drops the lock however the process ends. The next process
that makes a draft in the same place can therefore tell an abandoned folder from a busy one, and removes it.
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
def draft_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield an empty, private folder inside `parent`, or among the temporary files, and remove it afterwards.

    A file that is finished there and then renamed into `parent` appears atomically.
    """
    parent = parent or Path(gettempdir())
    for other in parent.glob(_PREFIX + "[0-9a-f]" * 2 * _RANDOM_BYTES):
        with suppress(OSError), ExitStack() as held:
            _lock(other, held, fcntl.LOCK_NB)
            shutil.rmtree(other)
    with ExitStack() as held:
        while True:
            folder = parent / f"{_PREFIX}{os.urandom(_RANDOM_BYTES).hex()}"
            folder.mkdir(mode=0o700)
            held.callback(shutil.rmtree, folder, ignore_errors=True)
            with suppress(OSError):  # If the file system has no locks, no other process can lock and remove it either.
                _lock(folder, held)
            if folder.exists():  # Before it was locked, another process may have removed it as abandoned.
                break
        yield folder


def _lock(folder: Path, held: ExitStack, flags: int = 0) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    held.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
