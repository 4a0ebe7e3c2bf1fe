"""Builds the strict libneuralnetworks.so in nnapi/stand_in, and runs the Android library against it."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from palmtop.backends.native.platforms import PLATFORMS
from palmtop.backends.settings import Settings
from palmtop.exporting.library import build_library
from palmtop.exporting.local import run_here

SOURCES = sorted((Path(__file__).parents[1] / "nnapi" / "stand_in").glob("*.c"))
SONAME = "libneuralnetworks.so"
CPU, GPU, NPU = 2, 3, 4
LEVELS = {1: 27, 2: 28, 3: 29, 4: 30, 5: 31, 6: 1000006, 7: 1000007, 8: 1000008}


def build_stand_in(folder, architecture="x86_64"):
    flags = "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", f"-Wl,-soname,{SONAME}"
    target = f"--target={architecture}-linux-gnu"
    subprocess.run([sys.executable, "-m", "ziglang", "cc", target, *flags, *SOURCES, "-o", folder / SONAME], check=True)
    return folder / SONAME


def device(name, kind, level, *traits):
    return ",".join([name, str(kind), str(LEVELS[level]), *traits])


def devices(*drivers, level=8):
    """NNAPI_DEVICES for a phone with these drivers, and Android's own device last."""
    return ";".join([*drivers, device("nnapi-reference", CPU, level)])


@dataclass
class Nnapi:
    folder: Path
    monkeypatch: object

    def __post_init__(self):
        self.monkeypatch.setenv("NNAPI_LOG", str(self.folder / "log"))

    def pose(self, *drivers, level=8):
        self.monkeypatch.setenv("NNAPI_DEVICES", devices(*drivers, level=level))

    def run(self, library, *feeds, **options):
        (self.folder / "log").write_text("")
        return run_here(library, feeds, options=options)

    def calls(self, call):
        """What the stand-in was asked in the last run: `compile` or `execute`."""
        lines = map(json.loads, (self.folder / "log").read_text().splitlines())
        return [line for line in lines if line["call"] == call]


def link(graph, folder, **settings):
    """For the Android of an emulator, whose code this machine runs as it is."""
    return build_library(graph, Settings("nnapi", **settings), PLATFORMS["android-x64"], Path(mkdtemp(dir=folder)))
