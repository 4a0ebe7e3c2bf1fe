"""The model's own layer behind each name in an engine's profile."""

import json
import re
from collections.abc import Mapping

from palmtop.backends.cache import Artifact

SECTION = "layers"
"""JSON: the layer of each node and of its results, by their names."""


class LayerNames:
    def __init__(self, artifact: Artifact) -> None:
        self._layers: Mapping[str, str] = json.loads(bytes(artifact.sections[SECTION]))

    def find(self, step: str, kind: str) -> str:
        """An engine adds to the name of a node that it changes. A step that it names afresh goes by its kind."""
        ends = [match.start() for match in re.finditer(r"[\W_]|$", step)]
        return next((self._layers[step[:end]] for end in reversed(ends) if step[:end] in self._layers), kind)
