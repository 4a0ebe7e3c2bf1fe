"""What is timed: an ONNX file, which both engines get, and its inputs."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from benchmarks.cache import Cache
from benchmarks.engine import Inputs, Job, Setting
from benchmarks.image_models import INPUT, ImageClassifier
from benchmarks.interfaces import graphs
from benchmarks.models import Case, TextEncoder

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
OWN = Setting("palmtop", "fp32", "fp32", "onnx")


class Subject(NamedTuple):
    title: str
    path: Path
    output: str
    sizes: Mapping[str, int]
    inputs: Inputs

    def job(self, setting: Setting, threads: int) -> Job:
        return Job(setting, str(self.path), threads, self.sizes, self.inputs)


def made_up(cache: Cache, make: Callable[[int], onnx.ModelProto], nodes: int = 1) -> Subject:
    key = make.__name__, nodes, Path(graphs.__file__).read_text()
    path = cache.entry("model.onnx", key, lambda target: graphs.write(target, make, nodes))
    title = f"{nodes:,} nodes, {make.__name__}" if nodes > 1 else "one Relu"
    return Subject(title, path, "y", {"batch": 1}, {"x": np.ones((1, graphs.WIDTH), np.float32)})


def minilm(cache: Cache, batch: int = 1, length: int = 128) -> Subject:
    case = Case(TextEncoder.from_hub(MINILM), batch, length)
    # The tokenizer cannot cut a text to one token.
    inputs = {name: ids[:, :length].copy() for name, ids in Case(case.model, batch, 128).timed_inputs().items()}
    return Subject(f"MiniLM, {case.shape}", case.model.onnx_file(cache), "last_hidden_state", case.sizes, inputs)


def resnet(cache: Cache) -> Subject:
    model = ImageClassifier.from_hub("microsoft/resnet-50")
    inputs = {INPUT: np.ones((1, 3, *model.size), np.float32)}
    return Subject("ResNet-50", model.onnx_file(cache), "logits", {"batch": 1}, inputs)


def for_runs(cache: Cache) -> list[Subject]:
    return [made_up(cache, graphs.trivial), *(minilm(cache, *shape) for shape in ((1, 1), (1, 128), (32, 32)))]
