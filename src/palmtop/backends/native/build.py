"""What `Backend.build_native` returns."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from palmtop.backends.cache import Section
from palmtop.backends.layer_table import LayerTable


class NativeBuild(NamedTuple):
    """A backend's part of a model's C library. `exporting` links it with the shell that implements the C API.

    The sources define the functions that the shell expects of a native runtime: see exporting/c/runtime.h.
    """

    sources: Sequence[Path]  # the native runtime: C files that are the same for every model
    generated: Mapping[str, str]  # C written for this model, by file name; it may include headers beside `sources`
    weights: Section
    objects: Sequence[bytes] = ()  # object code that is already compiled
    options: Mapping[str, str] = {}  # every option that an app may set, with its default
    details: Mapping[str, str] = {}  # for reports; the native runtime adds those that are known only on the device
    defines: Mapping[str, object] = {}  # macros for `sources` and `generated`
    layer_tables: Mapping[str, LayerTable] = {}  # by instruction set, or under "" if there is only one
    drivers: Sequence[str] = ()  # vendors' libraries that it opens, which an Android app must declare
    caveat: str = ""  # a paragraph for the export's README
