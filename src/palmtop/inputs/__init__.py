"""The texts, photographs and arrays that a model is timed and checked on."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Feed: TypeAlias = dict[str, NDArray[Any]]
"""The arrays of one run, by name."""

MASK = "attention_mask"
