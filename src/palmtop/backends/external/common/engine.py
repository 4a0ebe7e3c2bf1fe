"""Finding and importing a third-party engine's Python package, and turning its errors into palmtop's."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from palmtop.errors import PalmtopError, SettingsError, UnsupportedError

if TYPE_CHECKING:
    from palmtop.backends.settings import Settings

_MAX_QUOTE_LENGTH = 600


class Engine(NamedTuple):
    """A third-party runtime that palmtop can drive."""

    backend: str  # the backend's name, which is also the name of the pip extra that installs the engine
    title: str  # its name in messages
    module: str

    def require(self) -> str:
        """Return the path of the engine's module, without importing it. Raises if the engine is not installed.

        Installing another version rewrites that file, so its stamp serves as the backend's fingerprint.
        """
        spec = find_spec(self.module)
        if not spec or not spec.origin:
            raise UnsupportedError(
                f"{self.title} is not installed. Install it with: pip install 'palmtop[{self.backend}]'"
            )
        return spec.origin

    def import_without(self, *optional: str) -> Any:
        """Import the engine as if these modules were not installed, unless the caller has already imported them."""
        self.require()
        hidden = [name for name in optional if name not in sys.modules]
        sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None there makes an import fail.
        try:
            return import_module(self.module)
        finally:
            for name in hidden:
                del sys.modules[name]

    def require_optimisations_on(self, settings: Settings) -> None:
        """Refuse `--no-fuse` and `--no-optimize`, for an engine that cannot turn its optimisations off."""
        if settings.no_fuse or settings.no_optimize:
            flag = "--no-fuse" if settings.no_fuse else "--no-optimize"
            raise SettingsError(f"{self.title} has no way to obey {flag}. Leave it out.")

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Report any failure in the block as the engine's refusal of the model. Engines raise even bare `Exception`."""
        try:
            yield
        except PalmtopError:
            raise
        except Exception as error:
            raise UnsupportedError(f"{self.title} cannot load this model: {quote_error(error)}") from None


def quote_error(error: Exception) -> str:
    """An engine's message on one line, without the trail of source files that OpenVINO puts first."""
    lines = [line for line in str(error).splitlines() if not line.startswith("Exception from ")]
    text = " ".join(" ".join(lines).split()) or type(error).__name__
    return text if len(text) <= _MAX_QUOTE_LENGTH else f"{text[:_MAX_QUOTE_LENGTH]}..."


@contextmanager
def quiet_logging() -> Iterator[None]:
    """Silence logged warnings, for libraries that log advice which palmtop's user cannot act on."""
    import logging

    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(previous_level)
