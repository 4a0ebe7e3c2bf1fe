"""Errors that a user can act on. Each message names the cause and the remedy."""

from typing import Any


class PalmtopError(Exception):
    """The base of every error that palmtop raises on purpose."""


class ModelError(PalmtopError):
    """A model cannot be found or read."""


class UnsupportedError(PalmtopError):
    """A model, backend or precision is valid but cannot run here."""


class InputError(PalmtopError):
    """The inputs do not fit the model."""


class SettingsError(PalmtopError):
    """An option has an impossible value."""


class DeviceError(PalmtopError):
    """A phone or board cannot be reached or used."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after something was measured. `record` is what the command would have returned, as far as it got."""

    def __init__(self, record: Any) -> None:
        super().__init__()
        self.record = record
