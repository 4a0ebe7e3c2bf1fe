"""ONNX's own evaluator: the least that a backend can be."""

import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from palmtop.backends.backend import Capabilities, require_precision
from palmtop.backends.cache import Build, Section
from palmtop.backends.onnx_writer import to_onnx


def offer():
    return Capabilities(("NumPy",), ("fp32",), uses_threads=False)


def refusals(graph, settings):
    return {}


def fingerprint():
    return onnx.__version__


def build(graph, settings):
    require_precision(settings, offer().precisions)
    model = ir.to_proto(to_onnx(graph)).SerializeToString()
    return Build({"details": {"engine": "ONNX's evaluator"}}, {"model": Section.of(model)})


def load(artifact, settings):
    return Executable(ReferenceEvaluator(bytes(artifact.sections["model"])))


class Executable:
    def __init__(self, evaluator):
        self.evaluator = evaluator

    def run(self, inputs, sizes):
        return self.evaluator.run(None, dict(zip(self.evaluator.input_names, inputs, strict=True)))

    def close(self):
        self.evaluator = None
