"""What the backends that hand a model to another engine share. A timed process imports it, so it stays light."""

from __future__ import annotations

import os
import sys
import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from palmtop.backends.backend import Executable
from palmtop.backends.signature import Signature
from palmtop.errors import InputError, PalmtopError, SettingsError, UnsupportedError

if TYPE_CHECKING:
    from palmtop.backends.cache import Artifact
    from palmtop.backends.settings import Settings
    from palmtop.graph import Array

_LONGEST_QUOTE = 600


class Engine(NamedTuple):
    backend: str  # also the extra that installs it
    title: str
    module: str

    def require(self) -> str:
        """Where it is installed. That changes with its version, and is found without importing it."""
        if not (spec := find_spec(self.module)) or not spec.origin:
            raise UnsupportedError(
                f"{self.title} is not installed. Install it with: pip install 'palmtop[{self.backend}]'"
            )
        return spec.origin

    def import_without(self, *optional: str) -> Any:
        """Import it as if these modules were not installed, unless the caller has imported them."""
        self.require()
        hidden = [name for name in optional if name not in sys.modules]
        sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
        try:
            return import_module(self.module)
        finally:
            for name in hidden:
                del sys.modules[name]

    def refuse_switches(self, settings: Settings) -> None:
        if settings.no_fuse or settings.no_optimize:
            flag = "--no-fuse" if settings.no_fuse else "--no-optimize"
            raise SettingsError(f"{self.title} has no way to obey {flag}. Leave it out.")

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Engines raise every kind of exception, plain `Exception` among them."""
        try:
            yield
        except PalmtopError:
            raise
        except Exception as error:
            raise UnsupportedError(f"{self.title} cannot load this model: {_quoted(error)}") from None


class EngineExecutable(Executable):
    """Checks indices first: an engine may read zeros outside a table, or count from its end."""

    def __init__(self, engine: Engine, artifact: Artifact) -> None:
        self._engine = engine
        self._signature = Signature.from_json(artifact.manifest["signature"])
        self._lock, self._process = threading.Lock(), os.getpid()
        self._details: dict[str, str] = {}

    @property
    def details(self) -> dict[str, str]:
        return self._details

    @abstractmethod
    def _run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]: ...

    @abstractmethod
    def _release(self) -> None: ...

    def run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        with self._turn(inputs):
            return self._run(inputs, sizes)

    def close(self) -> None:
        if self._process == os.getpid():
            with self._lock:
                self._release()

    @contextmanager
    def _turn(self, inputs: Sequence[Array]) -> Iterator[None]:
        if self._process != os.getpid():
            raise PalmtopError(f"{self._engine.title}'s threads do not survive a fork. Compile the model in the child.")
        self._signature.check_indices(inputs)
        with self._lock:
            try:
                yield
            except PalmtopError:
                raise
            except Exception as error:
                raise InputError(f"{self._engine.title} could not run these inputs: {_quoted(error)}") from None


@contextmanager
def quiet_logging() -> Iterator[None]:
    """For libraries that log advice which palmtop's user cannot act on."""
    import logging

    silenced = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(silenced)


def _quoted(error: Exception) -> str:
    """Its own words on one line, without the trail of source files that OpenVINO puts first."""
    lines = [line for line in str(error).splitlines() if not line.startswith("Exception from ")]
    text = " ".join(" ".join(lines).split()) or type(error).__name__
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."
