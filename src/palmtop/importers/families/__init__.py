"""A module for each family of Hugging Face models. Each is imported here, and so registers its class."""

from importlib import import_module
from pkgutil import iter_modules

from palmtop.importers.families.registry import FAMILIES, TIMM_FAMILIES, find_family

__all__ = ["FAMILIES", "TIMM_FAMILIES", "find_family"]

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")
