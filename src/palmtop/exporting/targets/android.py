"""`--target android`: a Gradle library module with a JNI library, a Java class and the weights as an asset."""

from pathlib import Path

from palmtop.backends.native.platforms import PLATFORMS
from palmtop.backends.registry import NATIVE_BACKENDS
from palmtop.exporting import library, toolchain
from palmtop.exporting.literals import java_string
from palmtop.exporting.targets import Exported, ExportRequest
from palmtop.exporting.targets.bundle import Bundle
from palmtop.exporting.targets.native import example_inputs, interface, runnable
from palmtop.graph import Array

BACKENDS = NATIVE_BACKENDS

_ABIS = {"aarch64": "arm64-v8a", "x86_64": "x86_64"}
_FILES = {
    "android/Model.java": "src/main/java/palmtop/@CLASS@.java",
    "android/Example.java": "example/Example.java",
    "android/AndroidManifest.xml": "src/main/AndroidManifest.xml",
    "android/build.gradle.kts": "build.gradle.kts",
    "android/consumer-rules.pro": "consumer-rules.pro",
    "android/README.md": "README.md",
}


def export(request: ExportRequest, folder: Path) -> Exported:
    bundle = Bundle(request, folder)
    platform = PLATFORMS[request.target]
    weights = bundle.path("src/main/assets/@NAME@.weights")
    parts = library.build_parts(request.graph, request.settings, platform, weights)
    defines = library.function_names(request.name) | {"JAVA_CLASS": f"palmtop_{bundle.words['CLASS']}"}
    binding = toolchain.compile_source(toolchain.C_SOURCES / "jni.c", platform, defines)
    jni_folder = bundle.path(f"src/main/jniLibs/{_ABIS[platform.architecture]}/lib@NAME@.so").parent
    linked = library.link(parts, platform, jni_folder, request.name, [binding])
    bundle.words |= {
        "INTERFACE": interface(request, parts),
        "INPUT_NAMES": ", ".join(java_string(spec.name) for spec in parts.signature.inputs),
        "OUTPUT_NAMES": ", ".join(map(java_string, parts.signature.output_names)),
        "INPUTS": "\n".join(_java_input(name, array) for name, array in example_inputs(request, parts).items()),
        "DRIVERS": "".join(
            f'\n        <uses-native-library android:name="{name}" android:required="false" />'
            for name in parts.native.drivers
        ),
        "API_LEVEL": platform.triple.rpartition("android")[2],
    }
    bundle.write("include/@NAME@.h", library.public_header(request.name))
    bundle.fill(_FILES)
    return runnable(linked, parts)


def _java_input(name: str, array: Array) -> str:
    arguments = ", ".join([f"Type.{array.dtype.name.upper()}", *map(str, array.shape)])
    return f"        inputs.put({java_string(name)}, Tensor.zeros({arguments}));"
