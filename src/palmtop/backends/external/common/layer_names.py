"""Maps the names of the steps in an engine's profile back to the model's own layers."""

import json
import re
from collections.abc import Mapping

from palmtop.backends.cache import Artifact

SECTION = "layer_names"
"""The section of a build that maps the name of each ONNX node, and of each of its outputs, to its layer, as JSON."""


class LayerNames:
    def __init__(self, artifact: Artifact) -> None:
        self._layers: Mapping[str, str] = json.loads(bytes(artifact.sections[SECTION]))

    def find(self, step: str, kind: str) -> str:
        """The layer that a step belongs to, or `kind` if the engine made up the step's whole name.

        An engine appends words to the name of a node that it changes, so this takes the longest known prefix.
        """
        word_ends = [match.start() for match in re.finditer(r"[\W_]|$", step)]
        prefixes = (step[:end] for end in reversed(word_ends))
        return next((self._layers[prefix] for prefix in prefixes if prefix in self._layers), kind)
