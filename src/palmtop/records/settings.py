"""Makes the saved records follow `Settings`, so that a new setting is saved without being listed again."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, create_model

from palmtop.backends.settings import Settings

Record = TypeVar("Record", bound=BaseModel)


def with_every_setting(*, but: tuple[str, ...] = ()) -> Callable[[type[Record]], type[Record]]:
    """A class decorator that adds a field for each setting which the record does not declare itself.

    The declared fields fix the order and the types of the JSON that has been released. An added field comes last and
    has the setting's default, so that older files still open. `but` names the settings saved under another name.
    """

    def decorate(record: type[Record]) -> type[Record]:
        missing: dict[str, Any] = {
            name: (kind, Settings._field_defaults[name])
            for name, kind in Settings.__annotations__.items()
            if name not in record.model_fields and name not in but
        }
        if not missing:
            return record
        return create_model(
            record.__name__, __base__=record, __module__=record.__module__, __doc__=record.__doc__, **missing
        )

    return decorate
