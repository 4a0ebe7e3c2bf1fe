"""Convert the model for each setting and measure its agreement with ONNX Runtime's fp32, by palmtop's own gate."""

import json
import os
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np
from llvmlite.binding import get_host_cpu_features

import palmtop
from benchmarks.cache import Cache, versions
from benchmarks.cases import AnyCase, job_for
from benchmarks.engine import TEXT, Array, Inputs, Setting
from benchmarks.engines import engine_named
from benchmarks.engines.onnxruntime import REFERENCE
from benchmarks.process import Worker
from benchmarks.results import Row, Score
from palmtop import accuracy
from palmtop.accuracy.agreement import GATE_MEAN, GATE_WORST
from palmtop.profiling.agreement import measure_agreement

# An fp32 setting differs from the reference by rounding alone, unless its conversion is wrong. A few batches show that.
FP32_BATCHES = 3


class Scorer:
    def __init__(self, case: AnyCase, cache: Cache, threads: int) -> None:
        self.case, self.cache, self.threads = case, cache, threads
        self.batches = case.scored_inputs()

    def prepare(self, setting: Setting) -> Row:
        row = Row(setting)
        with row.attempt():
            row.source = self.source(setting)
            path = self.cache.entry(
                "score.json",
                (self.key(setting), gate_code()),
                lambda target: target.write_text(json.dumps(asdict(self.measure(setting)))),
            )
            row.score = Score(**json.loads(path.read_text()))
        return row

    def source(self, setting: Setting) -> str:
        return str(engine_named(setting.engine).convert(setting.conversion, self.case, self.cache))

    def key(self, setting: Setting) -> object:
        """Outputs depend on the processor's features, which decide which kernels run."""
        return setting, self.source(setting), self.code(setting), sorted(get_host_cpu_features().items()), self.batches

    def code(self, setting: Setting) -> object:
        return versions(engine_named(setting.engine).PACKAGES) if setting.is_peer else palmtop_code()

    def measure(self, setting: Setting) -> Score:
        self.cache.progress(f"scoring {setting.name}")
        is_fp32 = setting.precision == "fp32"
        last = len(self.batches) - 1
        chosen = np.unique(np.linspace(0, last, FP32_BATCHES if is_fp32 else last + 1).round().astype(int))
        batches = [self.batches[index] for index in chosen]
        references, outputs = self.references[chosen], self.outputs(setting, batches)
        if self.case.model.kind == TEXT:
            name, inputs = "output", batches
        else:  # Each photograph is an input of its own, and the name makes the gate check its top class.
            references, outputs = np.concatenate(references), np.concatenate(outputs)
            name, inputs = "logits", [{}] * len(outputs)
        outputs, references = ([{name: values} for values in side] for side in (outputs, references))
        agreement = measure_agreement(inputs, outputs, references, real=True)
        close = agreement.mean >= GATE_MEAN and agreement.worst >= GATE_WORST
        passes = close if is_fp32 else agreement.passes_gate
        return Score(agreement.mean, agreement.worst, passes, agreement.outputs[name].per_input)

    @cached_property
    def references(self) -> Array:
        path = self.cache.entry(
            "reference.npy", self.key(REFERENCE), lambda target: np.save(target, self.outputs(REFERENCE, self.batches))
        )
        references: Array = np.load(path)
        return references

    def outputs(self, setting: Setting, batches: list[Inputs]) -> list[Array]:
        with Worker(job_for(self.case, setting, self.source(setting), self.threads)) as worker:
            outputs: list[Array] = worker.call("outputs", batches)
        return outputs


def gate_code() -> list[str]:
    """A peer's verdict is kept only while the gate stays as it is."""
    return [file.read_text(encoding="utf-8") for file in sorted(Path(accuracy.__file__).parent.glob("*.py"))]


def palmtop_code() -> object:
    """All that can change palmtop's answers. Its version number stays the same while it is being edited."""
    files = sorted(Path(palmtop.__file__).parent.rglob("*.py"))
    settings = {name: value for name, value in os.environ.items() if name.startswith("PALMTOP_")}
    return [file.read_text(encoding="utf-8") for file in files], settings, versions(["llvmlite"])
