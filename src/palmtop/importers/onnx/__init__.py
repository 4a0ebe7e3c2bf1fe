"""Imports ONNX models.

`reading` parses the file. `translation` then walks its nodes and calls a converter for each. Meanwhile `shape_values`
evaluates the small tensors that decide shapes, and `symbols` learns what the ops require of the inputs' sizes.

To support another op, write a converter in the file of its family under `converters`; `registry` says how.
"""

from pathlib import Path

import onnx

from palmtop.graph import Graph
from palmtop.graph.garbage import gc_paused
from palmtop.importers.onnx.reading import read_model
from palmtop.importers.onnx.tensors import TensorLoader
from palmtop.importers.onnx.translation import translate


@gc_paused()
def load(model: Path | onnx.ModelProto) -> tuple[Graph, tuple[Path, ...]]:
    """The graph, and every file that it was read from or will read weights from."""
    tensors = TensorLoader(model.absolute() if isinstance(model, Path) else None)
    graph = translate(read_model(model), tensors)
    return graph, tuple(tensors.files)
