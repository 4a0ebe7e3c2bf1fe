"""`-b nnapi`, which runs only through its native runtime, on a phone."""

from __future__ import annotations

from typing import TYPE_CHECKING

from palmtop.backends.backend import Backend, Capabilities, Executable
from palmtop.backends.nnapi.options import PRECISIONS, read_options
from palmtop.errors import SettingsError, UnsupportedError

if TYPE_CHECKING:
    from palmtop.backends.accelerators import Accelerator, RunOnDevice
    from palmtop.backends.cache import Artifact, Build
    from palmtop.backends.native.build import NativeBuild
    from palmtop.backends.native.platforms import Platform
    from palmtop.backends.settings import Settings
    from palmtop.graph import Graph, Node
    from palmtop.machines.description import Description

_NEEDS_A_PHONE = (
    "NNAPI runs only on Android. Attach a phone and use -p android or --device adb:SERIAL, "
    "or put it in an app with `palmtop export --target android -b nnapi`."
)


class NnapiBackend(Backend):
    why_auto_stays_fp32 = "only the phone can tell how its drivers round. `palmtop tune` tries fp16 there"

    def capabilities(self) -> Capabilities:
        raise UnsupportedError(_NEEDS_A_PHONE)

    def unsupported_ops(self, graph: Graph, settings: Settings) -> dict[Node, str]:
        from palmtop.backends.nnapi.lowering import kernel_table
        from palmtop.passes.legalize import legalize

        return legalize(graph, kernel_table(settings.precision)).unsupported

    def build(self, graph: Graph, settings: Settings) -> Build:
        raise UnsupportedError(_NEEDS_A_PHONE)

    def load(self, artifact: Artifact, settings: Settings) -> Executable:
        raise UnsupportedError(_NEEDS_A_PHONE)

    def fingerprint(self) -> object:
        raise UnsupportedError(_NEEDS_A_PHONE)  # This is the first method called, so no model is downloaded in vain.

    def check_options(self, settings: Settings) -> None:
        if read_options(settings)["survey"] == "true":
            raise SettingsError("The option survey runs nothing, and is for apps. Use `palmtop devices --device adb`.")

    def native_capabilities(self, device: Description) -> Capabilities:
        from palmtop.backends.nnapi.plan import LEVELS

        _require_android(device.system)
        if device.api_level and device.api_level < LEVELS[3]:
            raise UnsupportedError("Before Android 10, NNAPI does not say what runs a model. Use -b cpu.")
        return Capabilities(("NNAPI",), PRECISIONS, uses_threads=False)

    def build_native(self, graph: Graph, settings: Settings, platform: Platform) -> NativeBuild:
        from palmtop.backends.nnapi import native

        _require_android(platform.system)
        return native.build(graph, settings)

    def list_accelerators(self, run: RunOnDevice, model: str | None) -> list[Accelerator]:
        from palmtop.backends.nnapi.survey import SETTINGS, every_operation, read_devices

        details = run(model, SETTINGS._replace(no_optimize=False)) if model else run(every_operation, SETTINGS)
        return read_devices(details)


def _require_android(system: str) -> None:
    if system != "android":
        raise UnsupportedError("NNAPI runs only on Android. Use another backend for this device.")
