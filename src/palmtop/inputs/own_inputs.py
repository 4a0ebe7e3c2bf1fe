"""Rewords an error about inputs that palmtop made itself, so that it does not seem to blame the user's."""

from collections.abc import Iterator
from contextlib import contextmanager

from palmtop.errors import InputError

_CAUSE = "No --inputs were given, and the model refused the ones that palmtop made for it."
_REMEDY = (
    "Give --inputs that it takes, or other sizes with --seq-length or --shape. If the built-in texts are too long, "
    "set model_max_length in the tokenizer_config.json beside the model."
)


@contextmanager
def explaining_own_inputs(given: object) -> Iterator[None]:
    """Reword any `InputError` in the block if `given`, the user's inputs, is None. Blocks can be nested."""
    try:
        yield
    except InputError as error:
        if given is not None or _CAUSE in str(error):
            raise
        problem = str(error).partition(". ")[0].removesuffix(".")  # What follows is advice about the user's inputs.
        raise InputError(f"{_CAUSE} {problem}. {_REMEDY}") from None
