"""One core's arithmetic limit: the part of `limits` that `auto` needs to rank precisions."""

from palmtop.backends.limits import Probing, measure_limits
from palmtop.backends.settings import Settings


def arithmetic_limits() -> dict[str, float]:
    """Operations a second in each precision that this processor has, with a multiply-add as two."""
    return measure_limits(Probing(Settings(), levels=())).operations
