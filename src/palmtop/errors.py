"""Errors that a user can act on. Each message names the cause and the remedy."""

from typing import Any

NO_MEMORY = "There is not enough memory. Try a smaller model or smaller inputs."


class PalmtopError(Exception):
    """The base of every error that palmtop raises on purpose."""

    record: Any = None
    """The part of the command's result that had been measured before the error, if any."""


class ModelError(PalmtopError):
    """A model cannot be found or read."""


class UnsupportedError(PalmtopError):
    """A model, backend or precision is valid but cannot run here."""


class InputError(PalmtopError):
    """The inputs do not fit the model."""


class SettingsError(PalmtopError):
    """An option has an impossible value."""


class NotSavedError(SettingsError):
    """The work was done, but its file could not be written, as when the disk has filled."""


class DeviceError(PalmtopError):
    """A phone or board cannot be reached or used."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C came after something had been measured. `record` is the part of the command's result that was ready."""

    def __init__(self, record: Any) -> None:
        super().__init__()
        self.record = record


def cut_short(cause: KeyboardInterrupt | PalmtopError, record: Any) -> Interrupted | PalmtopError:
    """Return the exception to raise for `cause`, with the partial record attached so that it is saved and shown."""
    if isinstance(cause, KeyboardInterrupt):
        return Interrupted(record)
    cause.record = record
    return cause
