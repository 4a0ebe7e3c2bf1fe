"""One module for each engine, found by name."""

from importlib import import_module
from typing import cast

from benchmarks.engine import Engine, Setting

NAMES = ("palmtop", "onnxruntime", "openvino", "litert", "ncnn")


def engine_named(name: str) -> Engine:
    return cast(Engine, import_module(f"{__name__}.{name}"))


def settings_for(kind: str) -> list[Setting]:
    return [setting for name in NAMES for setting in engine_named(name).SETTINGS.get(kind, ())]
