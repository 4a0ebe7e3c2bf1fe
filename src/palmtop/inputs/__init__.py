"""The texts, photographs and arrays that a model is timed and checked on.

A `dataset.Dataset` holds what the user gave. `workload.make_workload` turns that, or inputs of palmtop's own, into a
`Workload`: the arrays that one model takes, at the sizes that `sizes` works out.
"""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Feed: TypeAlias = dict[str, NDArray[Any]]
"""The arrays of one run, by name."""

MASK = "attention_mask"
