"""One core's peak arithmetic rate: the part of the roofline that `auto` needs in order to rank precisions."""

from palmtop.backends.probes import measure_limits
from palmtop.backends.roofline import ProbePlan
from palmtop.backends.settings import Settings


def arithmetic_limits() -> dict[str, float]:
    """Measure the operations a second in each precision that this processor has. A multiply-add counts as two."""
    return measure_limits(ProbePlan(Settings(), levels=())).operations
