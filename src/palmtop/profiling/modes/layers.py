"""Where the time goes, and how near each layer comes to the device's limits."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from palmtop.backends import layer_table as described
from palmtop.backends.backend import Span
from palmtop.backends.roofline import HardwareLimits
from palmtop.graph.dims import fixed
from palmtop.profiling.timings import Timings
from palmtop.records.profile import LayerBreakdown, LayerTiming, Roofline

IMPOSSIBLE_SHARE = 1.15  # beyond what a drifting clock explains


def time_layers(
    timings: Timings, layer_table: described.LayerTable | None, limits: HardwareLimits | None, gaps: dict[str, str]
) -> LayerBreakdown | None:
    """The layer table is at the sizes of the first feed, which is the one that was traced."""
    if not (traces := [trace.spans for trace in timings.traces if trace.spans]):
        reason = timings.traces[0].why_none if timings.traces else None
        gaps.setdefault("layers", reason or "the model has no steps to time")
        return None
    runs = [_by_layer(spans) for spans in traces]
    seconds = {name: median(run.get(name, 0.0) for run in runs) for name in runs[0]}
    total = sum(seconds.values()) or 1.0
    first_spans = {span.layer: span for span in reversed(traces[0])}
    costs = {layer.name: layer for layer in layer_table.layers} if layer_table else {}
    in_use = sum(cost.weight_bytes for cost in costs.values())
    layers, start, least_total = [], 0.0, 0.0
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
                least, bound = _least_seconds(cost, limits, in_use)
                figures |= {"roofline_share": least / time, "bound": bound}
                least_total += least
            layer = layer.model_copy(update=figures)
        layers.append(layer)
        start += time
    if least_total > IMPOSSIBLE_SHARE * total:
        gaps["layers.roofline"] = "the model outran the limits, so other work must have slowed their measurement"
        return time_layers(timings, layer_table, None, gaps)
    if not layer_table:
        gaps["layers.roofline"] = "the backend does not say what each layer does"
    return LayerBreakdown(
        layers=layers,
        runs=len(runs),
        sum_ms=1000 * start,
        without_timers_ms=1000 * timings.medians[0],
        roofline=_roofline(limits, least_total / total) if limits and layer_table else None,
    )


def _by_layer(spans: Sequence[Span]) -> dict[str, float]:
    seconds = defaultdict[str, float](float)
    for span in spans:
        seconds[span.layer] += span.seconds
    return seconds


def _least_seconds(cost: described.LayerCost, limits: HardwareLimits, in_use: int) -> tuple[float, str]:
    """Activations come from the level that holds the layer's own, and weights from the one that holds the model."""
    weights, activations = cost.weight_bytes, fixed(cost.bytes) - cost.weight_bytes
    moving = max(
        limits.bandwidth(activations).min_seconds(activations / 2, activations / 2),
        limits.bandwidth(in_use).min_seconds(weights, 0),
    )
    computing = fixed(cost.operations) / limits.operations.get(cost.arithmetic, max(limits.operations.values()))
    return (computing, "arithmetic") if computing >= moving else (moving, "memory")


def _roofline(limits: HardwareLimits, share: float) -> Roofline:
    return Roofline(
        gops={precision: rate / 1e9 for precision, rate in limits.operations.items()},
        gb_per_sec={level.name: max(level.read, level.mixed) / 1e9 for level in limits.bandwidths},
        share=share,
    )
