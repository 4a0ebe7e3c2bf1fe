"""One function for each ONNX op, in a file for each family. Importing a file registers its converters."""

from palmtop.importers.onnx.converters import (
    convolutions,
    indexing,
    layers,
    norms,
    pointwise,
    pools,
    reductions,
    shapes,
    sources,
)

__all__ = ["convolutions", "indexing", "layers", "norms", "pointwise", "pools", "reductions", "shapes", "sources"]
