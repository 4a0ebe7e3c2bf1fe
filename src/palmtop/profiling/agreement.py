"""The accuracy gate for outputs that came from anywhere, such as another engine."""

from collections.abc import Sequence

from palmtop.accuracy.agreement import Agreement
from palmtop.accuracy.gate import Criteria, Gate, Tensors
from palmtop.accuracy.metric import Metric, MetricSource


def measure_agreement(
    inputs: Sequence[Tensors],
    outputs: Sequence[Tensors],
    references: Sequence[Tensors],
    real: bool,
    metric: MetricSource | None = None,
) -> Agreement:
    """Compare any engine's `outputs` with the fp32 `references`, for every output that the references name.

    If the inputs have an `attention_mask`, each of its rows counts as one input and padding is left out.
    `real` says that the inputs are real texts or photographs. Generated ones never pass the gate.
    """
    criteria = Criteria([] if metric is None else [Metric(metric)])
    return Gate(inputs, references, real, criteria).judge(outputs)
