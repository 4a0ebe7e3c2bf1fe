"""What each named precision means, and the record of which ones `auto` chose for a model."""

from typing import NamedTuple


class Precision(NamedTuple):
    """How a layer's weights are stored, and the type in which they are multiplied by the activations.

    A backend whose hardware suits another compute type may use that, and then says so in the model's `details`.
    """

    weight_format: str
    compute_type: str


FIXED_PRECISIONS = {
    "fp32": Precision("fp32", "fp32"),
    "fp16": Precision("fp16", "fp32"),
    "bf16": Precision("bf16", "bf16"),
    "int8": Precision("int8", "int8"),
    "int4": Precision("int4", "int8"),
}
"""The keys are the names that users type, reports show and ops carry. `auto` gives each layer one of them."""


class Choice(NamedTuple):
    """What `auto` chose, and how well that agrees with fp32 on the held-out inputs.

    If the model stayed in fp32, `reason` says why and the figures are None.
    """

    layers: dict[str, str]  # the precision of each weighted layer and attention, under the model's own names
    inputs: str | None = None  # a path, "given arrays" or "built-in texts"
    num_inputs: int | None = None
    mean: float | None = None
    worst: float | None = None
    reason: str | None = None
