"""The result of `auto` as plain data, which is cached apart from any compiled model.

A warm start reads it without the graph, so the graph's modules are imported only where they are used.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xxhash

from palmtop.backends.cache import Artifact, Build, Section
from palmtop.backends.precisions import Choice
from palmtop.options import EXACT

if TYPE_CHECKING:
    from palmtop.graph import Array, Graph, Node

ALREADY_QUANTISED = "quantised"
"""What `Choice.layers` says of a layer that the model's file already holds in integers."""

_SECTION = "calibrations"


class PrecisionMix(NamedTuple):
    """A precision for each layer, which stands for a weight format and a compute type, and the layer's calibration.

    Layers are known by their `layer_names`, so the mix applies to the same model when it is imported again.
    """

    choice: Choice
    calibrations: Mapping[str, Array]  # two float32 rows for each lowered layer: its inputs' means and deviations

    def apply(self, graph: Graph) -> Graph:
        """Write the precisions and calibrations onto the ops of the optimised graph that they were chosen for."""
        from palmtop.graph import ops
        from palmtop.passes.precision import set_precisions

        names = layer_names(graph)

        def precision_of(layer: Node) -> str:
            precision = self.choice.layers.get(names[layer], EXACT)
            return EXACT if precision == ALREADY_QUANTISED else precision

        calibrations = {
            layer: ops.Calibration(*self.calibrations[name])
            for layer, name in names.items()
            if name in self.calibrations
        }
        return set_precisions(graph, precision_of, calibrations)

    def digest(self) -> str:
        """A hash of all that affects the compiled model, for its key in the cache."""
        digest = xxhash.xxh3_128(ascii((self.choice.layers, list(self.calibrations))).encode())
        for moments in self.calibrations.values():
            digest.update(moments.tobytes())
        return digest.hexdigest()

    def to_build(self) -> Build:
        widths = {name: moments.shape[1] for name, moments in self.calibrations.items()}
        data = b"".join(moments.tobytes() for moments in self.calibrations.values())
        return Build({"choice": self.choice, "widths": widths}, {_SECTION: Section.of(data)})

    @staticmethod
    def from_artifact(artifact: Artifact) -> PrecisionMix:
        values = np.frombuffer(artifact.sections[_SECTION], np.float32)
        calibrations = {}
        for name, width in artifact.manifest["widths"].items():
            calibrations[name] = values[: 2 * width].reshape(2, width)
            values = values[2 * width :]
        return PrecisionMix(Choice(*artifact.manifest["choice"]), calibrations)


def layer_names(graph: Graph) -> dict[Node, str]:
    """A unique name for each node that has a precision: the weighted layers and attention."""
    from palmtop.backends.layer_table import unique_names
    from palmtop.graph import ops

    return unique_names(node for node in graph.nodes if isinstance(node.op, ops.WeightedLayer | ops.Attention))
