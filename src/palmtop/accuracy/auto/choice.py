"""From a model and what the user gave to a graph with its precisions set, and an account of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

from palmtop import importers
from palmtop.accuracy.agreement import GATE_INPUTS
from palmtop.accuracy.auto.calibration import calibrate
from palmtop.accuracy.auto.search import NoMixError, search
from palmtop.accuracy.auto.trials import with_mix
from palmtop.accuracy.gate import Criteria, Measure
from palmtop.accuracy.held_out import SEARCHED
from palmtop.backends.backend import find_backend
from palmtop.backends.compilation import Chosen
from palmtop.backends.layer_table import unique_names
from palmtop.backends.settings import Choice, Settings
from palmtop.backends.signature import Signature
from palmtop.errors import UnsupportedError
from palmtop.graph import Graph, Node, ops
from palmtop.inputs.sizes import Interface
from palmtop.inputs.texts import takes_text
from palmtop.inputs.workload import make_workload
from palmtop.options import EXACT, AskedSizes

if TYPE_CHECKING:
    from palmtop.backends.native.platforms import Platform
    from palmtop.inputs.files import GivenInputs
    from palmtop.machines.process import Progress

_QUANTISED = "quantised"


def choose(
    model: importers.ModelSource,
    graph: Graph,
    settings: Settings,
    given: GivenInputs | None,
    measures: Sequence[Measure],
    progress: Progress,
    *,
    smallest: bool,
    target: Platform | None,
    earlier: Choice | None = None,
) -> Chosen:
    """With an `earlier` choice for the same model and inputs, its layers are only calibrated again."""
    backend = find_backend(settings.backend)
    if backend.why_auto_stays_fp32:
        return Chosen(graph, Choice(_by_name(graph, {}), reason=backend.why_auto_stays_fp32))
    if not backend.supports_auto:
        raise UnsupportedError(
            f"auto chooses by what each layer costs, which {settings.backend} does not say. Name a --precision."
        )
    interface = Interface.of(Signature.of(graph))
    load_tokenizer = cache(partial(importers.load_tokenizer, model))
    if given is None and not (takes_text(interface) and load_tokenizer()):
        reason = f"there are no real inputs to check a lower precision on. Give {GATE_INPUTS} or more with --inputs"
        return Chosen(graph, Choice(_by_name(graph, {}), reason=reason))

    loaders = load_tokenizer, partial(importers.load_preprocessing, model)
    workload = make_workload(interface, AskedSizes(None, None, {}), given, *loaders)
    if earlier:
        chosen = {x: earlier.layers[name] for x, name in _products(graph).items()}
        mix = {x: precision for x, precision in chosen.items() if precision not in (EXACT, _QUANTISED)}
        calibrations = calibrate(graph, settings._replace(no_optimize=True), mix, workload.checked[SEARCHED])
        return Chosen(with_mix(graph, mix, calibrations), earlier)
    criteria = Criteria(measures, partial(importers.load_labels, model))
    try:
        found = search(graph, settings, workload.checked, criteria, progress, smallest=smallest, target=target)
    except NoMixError as reason:
        return Chosen(graph, Choice(_by_name(graph, {}), workload.origin, reason=str(reason)))
    agreement = found.agreement
    choice = Choice(_by_name(graph, found.mix), workload.origin, agreement.num_inputs, agreement.mean, agreement.worst)
    return Chosen(found.graph, choice)


def _products(graph: Graph) -> dict[Node, str]:
    return unique_names(node for node in graph.nodes if isinstance(node.op, ops.WeightedLayer | ops.Attention))


def _by_name(graph: Graph, mix: Mapping[Node, str]) -> dict[str, str]:
    names = _products(graph)
    return {name: mix.get(x, EXACT) if x.inputs[0].dtype.kind == "f" else _QUANTISED for x, name in names.items()}
