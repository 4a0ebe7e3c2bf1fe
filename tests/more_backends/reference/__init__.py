"""The smallest possible backend, which runs a model in ONNX's reference evaluator."""

import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from palmtop.backends.backend import Backend, Capabilities, Executable, require_precision
from palmtop.backends.cache import Build, Section
from palmtop.backends.onnx_writer import to_onnx


class ReferenceBackend(Backend):
    def capabilities(self):
        return Capabilities(devices=("NumPy",), precisions=("fp32",), uses_threads=False)

    def unsupported_ops(self, graph, settings):
        return {}

    def fingerprint(self):
        return onnx.__version__

    def build(self, graph, settings):
        require_precision(settings, self.capabilities().precisions)
        model = ir.to_proto(to_onnx(graph)).SerializeToString()
        return Build({"details": {"engine": "ONNX's evaluator"}}, {"model": Section.of(model)})

    def load(self, artifact, settings):
        return ReferenceExecutable(ReferenceEvaluator(bytes(artifact.sections["model"])))


class ReferenceExecutable(Executable):
    def __init__(self, evaluator):
        self.evaluator = evaluator

    def run(self, inputs, sizes):
        return self.evaluator.run(None, dict(zip(self.evaluator.input_names, inputs, strict=True)))

    def close(self):
        self.evaluator = None
