"""One function for each ONNX op, in a file for each family. Importing a file registers its converters."""

from palmtop.importers.onnx.converters import indexing, layers, pointwise, reductions, shapes, sources

__all__ = ["indexing", "layers", "pointwise", "reductions", "shapes", "sources"]
