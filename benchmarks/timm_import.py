"""Imports timm, the reference for its own checkpoints, without changing the environment.

timm needs torchvision, whose compiled operators load only beside the very build of torch that they were made for.
Beside any other, torchvision fails to import and takes transformers with it. timm uses none of those operators, so both
packages go into a temporary folder, and the one module of torchvision that insists on them is left empty.
"""

import atexit
import functools
import importlib
import subprocess
import sys
import tempfile
from types import ModuleType

REQUIREMENTS = ("timm==1.0.32", "torchvision==0.28.0")


@functools.cache
def import_timm() -> ModuleType:
    folder = tempfile.TemporaryDirectory(prefix="timm-")
    atexit.register(folder.cleanup)
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", folder.name]
    subprocess.run([*install, *REQUIREMENTS], check=True)
    sys.path.append(folder.name)
    registrations = "torchvision._meta_registrations"
    sys.modules.setdefault(registrations, ModuleType(registrations))
    return importlib.import_module("timm")
