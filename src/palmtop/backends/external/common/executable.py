"""The base class of the executables that run in a third-party engine."""

from __future__ import annotations

import os
import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from palmtop.backends.backend import Executable
from palmtop.backends.external.common.engine import Engine, quote_error
from palmtop.backends.signature import Signature
from palmtop.errors import InputError, PalmtopError

if TYPE_CHECKING:
    from palmtop.backends.cache import Artifact
    from palmtop.graph import Array


class EngineExecutable(Executable):
    """Gives an engine the guarantees of palmtop's own backends: checked indices, thread safety and clear errors."""

    def __init__(self, engine: Engine, artifact: Artifact) -> None:
        self._engine = engine
        self._signature = Signature.from_json(artifact.manifest["signature"])
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self._details: dict[str, str] = {}

    @abstractmethod
    def _run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        """Call the engine. The lock is held."""

    @abstractmethod
    def _release(self) -> None:
        """Drop the engine's objects. The lock is held."""

    @property
    def details(self) -> dict[str, str]:
        return self._details

    def run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        with self._guarded(inputs):
            return self._run(inputs, sizes)

    def close(self) -> None:
        if self._pid == os.getpid():
            with self._lock:
                self._release()

    @contextmanager
    def _guarded(self, inputs: Sequence[Array]) -> Iterator[None]:
        """Wrap one use of the engine: check the inputs, hold the lock, and translate whatever the engine raises."""
        if self._pid != os.getpid():
            raise PalmtopError(f"{self._engine.title}'s threads do not survive a fork. Compile the model in the child.")
        # For an index outside a table, an engine may silently read zeros, or count from the table's end.
        self._signature.check_indices(inputs)
        with self._lock:
            try:
                yield
            except PalmtopError:
                raise
            except Exception as error:
                raise InputError(f"{self._engine.title} could not run these inputs: {quote_error(error)}") from None
