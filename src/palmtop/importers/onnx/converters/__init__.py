"""One function for each ONNX op, in a file for each family. Importing a file registers its converters."""

from palmtop.importers.onnx.converters import (
    attention,
    convolutions,
    indexing,
    norms,
    pointwise,
    pools,
    products,
    quantisation,
    reductions,
    resize,
    shapes,
    sources,
)

__all__ = [
    "attention",
    "convolutions",
    "indexing",
    "norms",
    "pointwise",
    "pools",
    "products",
    "quantisation",
    "reductions",
    "resize",
    "shapes",
    "sources",
]
