"""`--target ios`: a Swift package around a static library, with a test that times the model on an iPhone."""

import json
import plistlib
import struct
from importlib.metadata import version
from pathlib import Path

from palmtop.backends.native.c_literals import c_string, encodable
from palmtop.backends.native.platforms import PLATFORMS, Platform
from palmtop.exporting import library, runner, toolchain
from palmtop.exporting.literals import swift_string
from palmtop.exporting.targets import Exported, ExportRequest
from palmtop.exporting.targets.bundle import Bundle
from palmtop.exporting.targets.native import example_inputs, interface
from palmtop.graph import Array

BACKENDS = ("cpu",)

_WARMUP = 10
_ITERATIONS = 100
_FILES = {
    "ios/Package.swift": "Package.swift",
    "ios/Model.swift": "Sources/@CLASS@/@CLASS@.swift",
    "ios/module.c": "Sources/C@CLASS@/module.c",
    "ios/timing.h": "Sources/C@CLASS@Timing/include/@NAME@_timing.h",
    "ios/timing.c": "Sources/C@CLASS@Timing/timing.c",
    "ios/Timing.swift": "Sources/@CLASS@Timing/Timing.swift",
    "ios/TimingTests.swift": "Tests/@CLASS@Tests/@CLASS@Tests.swift",
    "ios/Example.swift": "example/Example.swift",
    "ios/README.md": "README.md",
}

# From <mach-o/loader.h>.
_HEADER_BYTES = 32
_COMMAND_COUNT_AT = 16
_LC_BUILD_VERSION = 0x32
_PLATFORM_IOS_SIMULATOR = 7


def export(request: ExportRequest, folder: Path) -> Exported:
    bundle = Bundle(request, folder)
    parts, objects = write_package(request, bundle, PLATFORMS["ios"])
    slices = {"ios-arm64": objects, "ios-arm64-simulator": [_retarget_to_simulator(code) for code in objects]}
    for identifier, members in slices.items():
        path = bundle.path(f"@CLASS@Core.xcframework/{identifier}/lib@NAME@.a")
        path.write_bytes(toolchain.archive(members, PLATFORMS["ios"]))
    info = {
        "AvailableLibraries": [_xcframework_entry(identifier, f"lib{request.name}.a") for identifier in slices],
        "CFBundlePackageType": "XFWK",
        "XCFrameworkFormatVersion": "1.0",
    }
    bundle.path("@CLASS@Core.xcframework/Info.plist").write_bytes(plistlib.dumps(info))
    return Exported(None, "only an iPhone or Xcode's simulator can run it: see its README.md", parts.native.details)


def write_package(request: ExportRequest, bundle: Bundle, platform: Platform) -> tuple[library.Parts, list[bytes]]:
    """Write all of the Swift package but its binary target. Returns the parts, and the objects for that target."""
    platform = platform._replace(prefix=f"{request.name}__")
    weights = bundle.path("Sources/@CLASS@/@NAME@.weights")
    parts = library.build_parts(request.graph, request.settings, platform, weights)
    inputs = example_inputs(request, parts)
    bundle.words |= {
        "INTERFACE": interface(request, parts),
        "INPUTS": "\n".join(_swift_input(name, array) for name, array in inputs.items()) or "        :",
        "CONFIG": c_string(json.dumps(_config(request))[1:-1]),
        "VERSION": version("palmtop"),
        "BUDGET": str(request.budget_mb),
        "WARMUP": str(_WARMUP),
        "ITERATIONS": str(_ITERATIONS),
    }
    bundle.write("Sources/C@CLASS@/include/@NAME@.h", library.public_header(request.name))
    bundle.write("Sources/C@CLASS@Timing/feeds.h", (toolchain.C_SOURCES / "feeds.h").read_text())
    runner.write_feeds(bundle.path("Sources/@CLASS@Timing/timed.inputs"), parts.signature, [request.example])
    bundle.fill(_FILES)
    return parts, library.compile_parts(parts, platform, request.name)


def _config(request: ExportRequest) -> dict[str, object]:
    """The part of a report's `config` that is known before the device runs anything."""
    settings = request.settings
    return {
        "model_name": encodable(request.title),
        "platform": "ios",
        "device": "local",
        **settings.to_json(without=("threads", "accelerator", "options")),
        **request.about_example,
        "input_shapes": [{encodable(name): array.shape for name, array in request.example.items()}],
        "num_timed_inputs": 1,
        "profiling_mode": "performance",
    }


def _swift_input(name: str, array: Array) -> str:
    return f"        {swift_string(name)}: .init(zeros: .{array.dtype.name}, shape: {list(array.shape)}),"


def _xcframework_entry(identifier: str, file: str) -> dict[str, object]:
    return {
        "LibraryIdentifier": identifier,
        "LibraryPath": file,
        "BinaryPath": file,
        "SupportedArchitectures": ["arm64"],
        "SupportedPlatform": "ios",
        **({"SupportedPlatformVariant": "simulator"} if identifier.endswith("simulator") else {}),
    }


def _retarget_to_simulator(code: bytes) -> bytes:
    """Mark a Mach-O object as built for the simulator, which on Apple silicon runs the same instructions."""
    changed = bytearray(code)
    offset = _HEADER_BYTES
    for _ in range(struct.unpack_from("<I", code, _COMMAND_COUNT_AT)[0]):
        command, size = struct.unpack_from("<II", code, offset)
        if command == _LC_BUILD_VERSION:
            struct.pack_into("<I", changed, offset + 8, _PLATFORM_IOS_SIMULATOR)
        offset += size
    return bytes(changed)
