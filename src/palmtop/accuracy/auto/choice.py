"""The entry point of `auto`: finds real inputs for a model, runs the search, and records the result as data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from palmtop import importers
from palmtop.accuracy.agreement import GATE_INPUTS
from palmtop.accuracy.auto.mix import ALREADY_QUANTISED, PrecisionMix, layer_names
from palmtop.accuracy.auto.search import NoMixError, SearchResult, search
from palmtop.accuracy.auto.trials import Mix
from palmtop.accuracy.gate import Criteria, Measure
from palmtop.backends.backend import find_backend
from palmtop.backends.precisions import Choice
from palmtop.backends.settings import Settings
from palmtop.backends.signature import Signature
from palmtop.errors import UnsupportedError
from palmtop.graph import Graph
from palmtop.inputs.own_inputs import explaining_own_inputs
from palmtop.inputs.sizes import Interface
from palmtop.inputs.texts import takes_text
from palmtop.inputs.workload import make_workload
from palmtop.options import EXACT, AskedSizes

if TYPE_CHECKING:
    from palmtop.backends.native.platforms import Platform
    from palmtop.inputs.dataset import Dataset
    from palmtop.machines.process import Progress


def choose_precisions(
    model: importers.ModelSource,
    graph: Graph,
    settings: Settings,
    dataset: Dataset | None,
    measures: Sequence[Measure],
    progress: Progress,
    target: Platform | None,
) -> PrecisionMix:
    """Choose a precision for each layer of the model's optimised `graph`.

    If no lower precision can be shown to be both accurate and better, every layer stays in fp32 and the choice says
    why. `target` is the platform that will run the model, if that is unlike this machine.
    """
    if dataset:
        dataset.load()  # Inputs that cannot be read are an error, whether or not there is a search.
    backend = find_backend(settings.backend)
    if backend.why_auto_stays_fp32:
        return _all_exact(graph, backend.why_auto_stays_fp32)
    if not backend.supports_auto:
        raise UnsupportedError(
            f"auto chooses by what each layer costs, which {settings.backend} does not say. Name a --precision."
        )
    interface = Interface.of(Signature.of(graph))
    load_tokenizer = cache(partial(importers.load_tokenizer, model))
    if dataset is None and not (takes_text(interface) and load_tokenizer()):
        reason = f"there are no real inputs to check a lower precision on. Give {GATE_INPUTS} or more with --inputs"
        return _all_exact(graph, reason)

    with explaining_own_inputs(dataset):
        load_preprocessing = partial(importers.load_preprocessing, model)
        workload = make_workload(interface, AskedSizes(None, None, {}), dataset, load_tokenizer, load_preprocessing)
        criteria = Criteria(measures, partial(importers.load_labels, model))
        try:
            result = search(graph, settings, workload.checked, criteria, progress, target)
        except NoMixError as error:
            return _all_exact(graph, str(error), workload.origin)
    return _as_data(graph, result, workload.origin)


def _all_exact(graph: Graph, reason: str, origin: str | None = None) -> PrecisionMix:
    return PrecisionMix(Choice(_by_name(graph, {}), origin, reason=reason), {})


def _as_data(graph: Graph, result: SearchResult, origin: str) -> PrecisionMix:
    agreement, names = result.agreement, layer_names(graph)
    choice = Choice(_by_name(graph, result.mix), origin, agreement.num_inputs, agreement.mean, agreement.worst)
    calibrations = {
        names[layer]: np.stack([calibration.mean, calibration.std])
        for layer, calibration in result.calibrations.items()
    }
    return PrecisionMix(choice, calibrations)


def _by_name(graph: Graph, mix: Mix) -> dict[str, str]:
    return {
        name: mix.get(layer, EXACT) if layer.inputs[0].dtype.kind == "f" else ALREADY_QUANTISED
        for layer, name in layer_names(graph).items()
    }
