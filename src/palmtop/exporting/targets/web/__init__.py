"""`--target web`: an ES module with its types, and a page that profiles it."""

import html
import json
import shutil
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xxhash

from palmtop.backends.cache import Section
from palmtop.backends.native.c_literals import encodable
from palmtop.backends.registry import BROWSER_BACKENDS
from palmtop.backends.signature import Signature
from palmtop.backends.web.browser.files import scripts
from palmtop.exporting.targets import Exported, ExportRequest
from palmtop.exporting.targets.bundle import Bundle, format_interface
from palmtop.exporting.targets.web import example
from palmtop.exporting.targets.web.builds import write_builds, write_data
from palmtop.exporting.targets.web.trial import runnable
from palmtop.graph import DType

BACKENDS = (*BROWSER_BACKENDS, "auto")

_PAGE = ("index.html", "page.js", "profile.js")
_TEMPLATES = ("index.js", "index.d.ts", "package.json", "README.md", "service-worker.js", *_PAGE)
_NOT_VISIBLE = "a page cannot see it. `palmtop profile -p web` can, for a browser on Linux"


def export(request: ExportRequest, folder: Path) -> Exported:
    bundle = Bundle(request, folder)
    signature = Signature.of(request.graph)
    builds, left_out = write_builds(request, folder)
    names = [build["backend"] for build in builds]
    copied = scripts(names)
    for name, source in copied.items():
        shutil.copyfile(source, bundle.path(name))
    files = {"example.json": write_data(folder, "example.json", Section.of_json(example.make_example(request)))}
    exported = {"signature": signature.to_json(), "builds": builds, "files": files}
    inputs = (f"  {json.dumps(x.name)}{'' if x.default is None else '?'}: Input;" for x in signature.inputs)
    outputs = (f"  {json.dumps(name)}: Tensor<{_typed_array(x.dtype)}>;" for name, x in request.graph.outputs.items())
    data = [file for listing in (files, *(build["files"] for build in builds)) for file in listing.values()]
    text = json.dumps(exported | {"scripts": ["index.js", *copied]})
    bundle.words |= {
        "EXPORTED": text,
        "REPORT": json.dumps(_static_report_fields(request, builds), indent=2),
        "VERSION": xxhash.xxh3_64_hexdigest(text.encode()),
        "CACHED": json.dumps(["./", *_PAGE, "index.js", *copied, files["example.json"]["path"]]),
        "DATA": json.dumps([file["path"] for file in data]),
        "BACKENDS": " | ".join(map(json.dumps, names)),
        "ORDER": ", ".join(names),
        "INPUTS": "\n".join(inputs),
        "OUTPUTS": "\n".join(outputs),
        "EXAMPLE": _example_inputs(request, signature),
        "INTERFACE": format_interface(request, signature, {}),
        "PACKAGE": request.name.replace("_", "-"),
        "TITLE": html.escape(encodable(request.title or request.name)),
    }
    bundle.fill({f"web/{name}": name for name in _TEMPLATES})
    details = builds[0]["details"] if request.settings.backend != "auto" else dict.fromkeys(names, "included")
    return runnable(folder, signature, names, details | {x: f"left out: {why}" for x, why in left_out.items()})


def _typed_array(dtype: DType) -> str:
    """The JavaScript array class for a type, as `ARRAYS` in `runtime/tensors.js` has it."""
    name = {"bool": "uint8", "float16": "uint16"}.get(dtype.name, dtype.name)
    prefix = "Big" if name.endswith("int64") else ""
    return f"{prefix}{name.capitalize()}Array"


def _example_inputs(request: ExportRequest, signature: Signature) -> str:
    lines = []
    for spec, array in zip(signature.inputs, request.example.values(), strict=True):
        data = f"new {_typed_array(spec.dtype)}({array.size})"
        if spec.default:
            bigint_suffix = "n" if spec.dtype.name.endswith("int64") else ""
            data += f".fill({spec.default}{bigint_suffix})"
        lines.append(f"  {json.dumps(spec.name)}: {{ data: {data}, shape: {list(array.shape)} }},")
    return "\n".join(lines)


def _static_report_fields(request: ExportRequest, builds: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The fields of a report that do not depend on the device. `profile.js` measures the others."""
    settings = request.settings
    peaks = ("compiling_peak_mb", "loading_peak_mb", "running_peak_mb", "within_budget")
    return {
        "schema_version": 1,
        "precisions": {build["backend"]: build["precision"] for build in builds},
        "config": {
            **request.about_example,
            **({} if example.is_whole(request) else {"inputs": "generated"}),
            **settings.to_json(without=("backend", "precision", "threads", "options")),
            "model_name": encodable(request.title or request.name),
            "platform": "web",
            "device": "browser",
            "options": dict(settings.options),
            "input_shapes": [{name: array.shape for name, array in request.example.items()}],
            "num_timed_inputs": 1,
            "profiling_mode": "performance",
        },
        "measured_on": {
            "device": "browser",
            "platform": "web",
            "python_version": None,
            "palmtop_version": version("palmtop"),
        },
        "memory": {**dict.fromkeys(peaks), "budget_mb": request.budget_mb},
        **dict.fromkeys(("peak_memory_mb", "cpu_usage_percent", "agreement")),
        "not_measured": {
            **dict.fromkeys(("peak_memory_mb", "cpu_usage_percent", *(f"memory.{x}" for x in peaks[1:])), _NOT_VISIBLE),
            **dict.fromkeys(("startup.compile_ms", "memory.compiling_peak_mb"), "the model was already compiled"),
            **dict.fromkeys(("layers", "drift", "realtime", "energy"), "`palmtop profile -p web` measures it"),
            **dict.fromkeys(("agreement", "choice"), "it is in the export's manifest"),
        },
    }
