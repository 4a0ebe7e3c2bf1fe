"""Works out the time of each layer, and how close each comes to the device's limits."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from palmtop.backends.backend import Span
from palmtop.backends.layer_table import LayerCost, LayerTable
from palmtop.backends.roofline import HardwareLimits
from palmtop.graph.dims import fixed
from palmtop.profiling.timings import Timings
from palmtop.records.profile import LayerBreakdown, LayerTiming, Roofline

IMPOSSIBLE_SHARE = 1.15
"""A model that reaches more than this fraction of the roofline shows that the limits were measured too low."""


def time_layers(
    timings: Timings, layer_table: LayerTable | None, limits: HardwareLimits | None, gaps: dict[str, str]
) -> LayerBreakdown | None:
    """Take each layer's median over the traced runs. `layer_table` must be at the sizes of the first, traced feed."""
    traces = [trace.spans for trace in timings.traces if trace.spans]
    if not traces:
        reason = timings.traces[0].why_none if timings.traces else None
        gaps.setdefault("layers", reason or "the model has no steps to time")
        return None
    runs = [_by_layer(spans) for spans in traces]
    seconds = {name: median(run.get(name, 0.0) for run in runs) for name in runs[0]}
    total = sum(seconds.values()) or 1.0
    first_spans = {span.layer: span for span in reversed(traces[0])}
    costs = {layer.name: layer for layer in layer_table.layers} if layer_table else {}
    model_weight_bytes = sum(cost.weight_bytes for cost in costs.values())
    layers = []
    start = 0.0
    roofline_total = 0.0
    for name, time in seconds.items():
        layer = LayerTiming(
            name=name, kind=first_spans[name].kind, start_ms=1000 * start, ms=1000 * time, share=time / total
        )
        if cost := costs.get(name):
            figures: dict[str, object] = {
                "precision": cost.precision,
                "operations": cost.operations,
                "bytes": cost.bytes,
            }
            if limits and time > 0:
                roofline_seconds, bound = _roofline_seconds(cost, limits, model_weight_bytes)
                figures |= {"roofline_share": roofline_seconds / time, "bound": bound}
                roofline_total += roofline_seconds
            layer = layer.model_copy(update=figures)
        layers.append(layer)
        start += time
    if roofline_total > IMPOSSIBLE_SHARE * total:
        gaps["layers.roofline"] = (
            "the model ran faster than the limits, so other work must have slowed their measurement"
        )
        return time_layers(timings, layer_table, None, gaps)
    if not layer_table:
        gaps["layers.roofline"] = "the backend does not report the operations and bytes of its layers"
    return LayerBreakdown(
        layers=layers,
        runs=len(runs),
        sum_ms=1000 * start,
        without_timers_ms=1000 * timings.medians[0],
        roofline=_roofline(limits, roofline_total / total) if limits and layer_table else None,
    )


def _by_layer(spans: Sequence[Span]) -> dict[str, float]:
    seconds = defaultdict[str, float](float)
    for span in spans:
        seconds[span.layer] += span.seconds
    return seconds


def _roofline_seconds(cost: LayerCost, limits: HardwareLimits, model_weight_bytes: int) -> tuple[float, str]:
    """Return the shortest time that the limits allow for a layer, and which limit sets it.

    Activations move through the cache level that fits the layer's own, and weights through the one that fits the model.
    """
    weights = cost.weight_bytes
    activations = fixed(cost.bytes) - weights
    memory_seconds = max(
        limits.bandwidth(activations).min_seconds(activations / 2, activations / 2),
        limits.bandwidth(model_weight_bytes).min_seconds(weights, 0),
    )
    rate = limits.operations.get(cost.arithmetic, max(limits.operations.values()))
    arithmetic_seconds = fixed(cost.operations) / rate
    return (arithmetic_seconds, "arithmetic") if arithmetic_seconds >= memory_seconds else (memory_seconds, "memory")


def _roofline(limits: HardwareLimits, share: float) -> Roofline:
    return Roofline(
        gops={precision: rate / 1e9 for precision, rate in limits.operations.items()},
        gb_per_sec={level.name: max(level.read, level.mixed) / 1e9 for level in limits.bandwidths},
        share=share,
    )
