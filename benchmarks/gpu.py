"""Time a GPU backend beside ONNX Runtime's WebGPU provider on the same adapter, and check both engines' answers.

The engines take turns, and each run includes its upload and read-back. The reference is ONNX Runtime on the CPU.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import platformdirs

import palmtop
from benchmarks.cache import Cache
from benchmarks.cases import AnyModel, model_named
from benchmarks.engine import CNN, Array, Inputs
from benchmarks.engines.onnxruntime import PACKAGES, write_fused
from benchmarks.image_models import INPUT, ImageClassifier
from benchmarks.models import AXES, Case

MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased", "microsoft/resnet-50"]
Run = Callable[[Inputs], Array]


def inputs_for(model: AnyModel, length: int) -> Inputs:
    if isinstance(model, ImageClassifier):
        return {INPUT: np.random.default_rng(0).standard_normal((1, 3, *model.size), np.float32)}
    return Case(model, 1, length).timed_inputs()


def session(file: Path, inputs: Inputs, device: Any = None) -> Run:
    """With its sizes fixed, which lets it fold the arithmetic on shapes. With no device it runs on the CPU."""
    import onnxruntime

    options, shape = onnxruntime.SessionOptions(), next(iter(inputs.values())).shape
    options.log_severity_level = 3
    for symbol, size in zip(AXES, shape[:1] if INPUT in inputs else shape, strict=False):
        options.add_free_dimension_override_by_name(symbol, size)
    if device:
        options.add_provider_for_devices([device], {"powerPreference": "high-performance"})
    loaded = onnxruntime.InferenceSession(file, options)
    loaded.disable_fallback()
    if device and device.ep_name not in loaded.get_providers():
        sys.exit("ONNX Runtime's WebGPU provider did not start on this adapter. Use --alone.")
    return lambda inputs: loaded.run(None, inputs)[0]


def webgpu_device() -> Any:
    import onnxruntime
    import onnxruntime_ep_webgpu as provider

    onnxruntime.register_execution_provider_library("webgpu", provider.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider.get_ep_name()]
    return devices[0] if devices else sys.exit("ONNX Runtime's WebGPU provider found no adapter. Use --alone.")


def peers(model: AnyModel, inputs: Inputs, cache: Cache, device: Any) -> dict[str, Run]:
    files = {"onnxruntime": model.onnx_file(cache)}
    if model.kind != CNN:
        files["onnxruntime, fused"] = cache.converted("fused.onnx", PACKAGES, write_fused, files["onnxruntime"], model)
    return {name: session(file, inputs, device) for name, file in files.items()}


def exported(name: str, inputs: Inputs) -> Array:
    from palmtop import hardware, importers, passes
    from palmtop.backends.native import platforms
    from palmtop.backends.settings import Settings
    from palmtop.exporting import library, local

    here = next(
        x for x in platforms.PLATFORMS.values() if (x.system, x.architecture) == ("linux", hardware.host().architecture)
    )
    with tempfile.TemporaryDirectory() as folder:
        built = library.build_library(
            passes.optimize(importers.load(name).graph), Settings("opencl"), here, Path(folder)
        )
        return next(iter(local.run_here(built, [inputs]).outputs[0].values()))


def compare(name: str, options: argparse.Namespace, cache: Cache, device: Any) -> None:
    model = model_named(name)
    inputs = inputs_for(model, options.seq_length)
    reference = session(model.onnx_file(cache), inputs)(inputs)
    with palmtop.compile(name, backend=options.backend, precision=options.precision) as ours:
        print(
            f"\n{name}: {ours.details['dispatches']} dispatches on {ours.details['adapter']}; {ours.details['tiles']}"
        )
        engines = {"palmtop": lambda inputs: next(iter(ours.run(inputs).values()))}
        engines |= peers(model, inputs, cache, device) if device else {}
        errors = {engine: np.abs(run(inputs) - reference).max() for engine, run in engines.items()}  # also a warm-up
        times: dict[str, list[tuple[float, float]]] = {engine: [] for engine in engines}
        for _ in range(options.runs):
            for engine, run in engines.items():
                start = time.perf_counter(), time.thread_time()
                run(inputs)
                times[engine].append((time.perf_counter() - start[0], time.thread_time() - start[1]))
    print(f"  {'':20}{'median ms':>10}{'fastest':>10}{'host ms':>10}{'ratio':>8}{'largest error':>15}")
    own = median(wall for wall, _ in times["palmtop"])
    for engine, samples in times.items():
        wall, host = zip(*samples, strict=True)
        figures = "".join(f"{1e3 * seconds:10.2f}" for seconds in (median(wall), min(wall), median(host)))
        print(f"  {engine:20}{figures}{median(wall) / own:8.2f}{errors[engine]:15.1e}", flush=True)
    if options.export:
        print(f"  {'OpenCL export':58}{np.abs(exported(name, inputs) - reference).max():15.1e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("-b", "--backend", default="gpu", help="vulkan and opencl also take a software adapter")
    parser.add_argument("--precision", default="fp32", help="of palmtop: the provider runs fp32")
    parser.add_argument("--seq-length", type=int, default=128)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--alone", action="store_true", help="leave the WebGPU provider out")
    parser.add_argument("--export", action="store_true", help="also check the answers of an exported OpenCL library")
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    cache = Cache(Path(platformdirs.user_cache_dir("palmtop-benchmarks")), lambda stage: print(stage, file=sys.stderr))
    device = None if options.alone else webgpu_device()
    try:
        for name in options.models:
            compare(name, options, cache, device)
    except palmtop.PalmtopError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
