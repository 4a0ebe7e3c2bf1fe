"""`--target onnx`: a standard ONNX file, for other engines."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from palmtop.backends import onnx_writer
from palmtop.backends.backend import require_precision
from palmtop.backends.external.onnxruntime.backend import PRECISIONS
from palmtop.backends.external.onnxruntime.library import ENGINE, open_session, session_options
from palmtop.backends.signature import InputSpec, Signature
from palmtop.errors import UnsupportedError
from palmtop.exporting.targets import Exported, ExportRequest
from palmtop.exporting.targets.bundle import Bundle, format_interface
from palmtop.graph import Array
from palmtop.machines.drafts import draft_folder

BACKENDS = ("onnxruntime",)


def export(request: ExportRequest, folder: Path) -> Exported:
    require_precision(request.settings, PRECISIONS)
    bundle = Bundle(request, folder)
    signature = Signature.of(request.graph)
    path = bundle.path("@NAME@.onnx")
    details = {"opset": str(onnx_writer.OPSET)} | _write(request, path)
    required = signature._replace(inputs=tuple(spec._replace(default=None) for spec in signature.inputs))
    entries = (_python_input(spec, request.example[spec.name]) for spec in signature.inputs)
    bundle.words |= {"INTERFACE": format_interface(request, required, {}), "INPUTS": "\n".join(entries)}
    bundle.fill({"onnx/README.md": "README.md", "onnx/example.py.in": "example.py"})

    def run(feeds: Sequence[Mapping[str, Array]]) -> list[dict[str, Array]]:
        with ENGINE.loading():
            session = open_session(str(path), session_options(request.settings.threads))
            bound = (dict(zip(request.example, signature.bind(feed)[0], strict=True)) for feed in feeds)
            return [dict(zip(signature.output_names, session.run(None, feed), strict=True)) for feed in bound]

    try:
        ENGINE.require()
    except UnsupportedError as reason:
        return Exported(None, str(reason), details)
    return Exported(run, f"{ENGINE.title} on this machine", details)


def _python_input(spec: InputSpec, example: Array) -> str:
    return f'    {spec.name!a}: np.full({list(example.shape)}, {spec.default or 0}, "{spec.dtype}"),'


def _write(request: ExportRequest, path: Path) -> dict[str, str]:
    model = onnx_writer.to_onnx(request.graph)
    if request.settings.precision == "fp32":
        onnx_writer.save(model, path)
        return {}
    from palmtop.backends.external.onnxruntime.quantise import quantise

    with draft_folder() as scratch:
        source, *weights = onnx_writer.save(model, Path(scratch, path.name))
        with ENGINE.loading():
            return quantise(source, path, external=bool(weights))
