"""One function for each ONNX op, in a file for each family. Each is imported here, and so registers its converters."""

from importlib import import_module
from pkgutil import iter_modules

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")
