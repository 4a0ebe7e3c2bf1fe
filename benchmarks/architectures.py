"""Architectures that palmtop has no code for, exported to ONNX and run beside ONNX Runtime and OpenVINO in fp32.

    python -m benchmarks.architectures [PATTERN ...]

Each has a realistic size, with a published checkpoint or seeded random weights, and a tiny one for the tests.
"""

from __future__ import annotations

import argparse
import copy
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from platformdirs import user_cache_path

import palmtop
from benchmarks.cache import Cache, StepError
from palmtop.backends.external.openvino.library import import_openvino, latency_config
from palmtop.graph import Array

PACKAGES = ("torch", "transformers")
MIN_ID, MAX_ID = 5, 99  # inside every vocabulary, and clear of the special tokens
TURN_SECONDS = 0.1
PAUSE_SECONDS = 0.05  # for the other engines' workers to stop spinning

Run: TypeAlias = Callable[[], list[Array]]


class Feed(NamedTuple):
    """An input's shape, in which a string is a dynamic size."""

    name: str
    shape: tuple[int | str, ...]


TEXT = (Feed("input_ids", ("batch", "length")), Feed("attention_mask", ("batch", "length")))
IMAGE = (Feed("pixel_values", ("batch", 3, "height", "width")),)
SQUARE_IMAGE = (Feed("pixel_values", ("batch", 3, 224, 224)),)
SIZES = {"batch": 1, "length": 128, "height": 224, "width": 224, "samples": 64_000}


@dataclass(frozen=True)
class Architecture:
    """`model_class` is transformers'. Without a `checkpoint`, `config` is the realistic size; `tiny` overrides it."""

    name: str
    model_class: str
    feeds: tuple[Feed, ...]
    tiny: Mapping[str, Any]
    checkpoint: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)
    outputs: tuple[str, ...] = ("logits",)
    dynamo: bool = False  # which of torch's two exporters

    def inputs(self, seed: int = 0, **sizes: int) -> dict[str, Array]:
        """Every row of a mask but the first ends in padding."""
        random, sizes = np.random.default_rng(seed), {**SIZES, **self.sizes, **sizes}
        inputs: dict[str, Array] = {}
        for name, dims in self.feeds:
            shape = [sizes[dim] if isinstance(dim, str) else dim for dim in dims]
            if name.endswith("ids"):
                inputs[name] = random.integers(MIN_ID, MAX_ID, shape)
            elif name.endswith("mask"):
                inputs[name] = (np.arange(shape[1]) < shape[1] - np.arange(shape[0])[:, None]).astype(np.int64)
            else:
                inputs[name] = random.standard_normal(shape, np.float32)
        return inputs


_ENCODER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
_TEXT = {**_ENCODER, "vocab_size": 100}
_SEQ2SEQ = {"d_model": 32} | {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in {"layers": 1, "attention_heads": 4, "ffn_dim": 48}.items()
}
_BASE = {"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072}
_IMAGENET = {"num_labels": 1000}
_STATES = ("last_hidden_state",)
_RESNET = {"model_type": "resnet", "out_features": ["stage4"]}
_TINY_RESNET = _RESNET | {"hidden_sizes": [16, 16, 32, 32], "depths": [1, 1, 1, 1]}

ARCHITECTURES = (
    Architecture("mpnet", "MPNetModel", TEXT, _TEXT, "sentence-transformers/all-mpnet-base-v2", outputs=_STATES),
    Architecture("albert", "AlbertModel", TEXT, _TEXT, config=_BASE, outputs=_STATES),
    Architecture(
        "deberta-v2", "DebertaV2Model", TEXT, _TEXT, outputs=_STATES,
        config=_BASE | {
            "num_hidden_layers": 6, "vocab_size": 30_000, "relative_attention": True, "position_buckets": 256,
            "pos_att_type": ["p2c", "c2p"], "norm_rel_ebd": "layer_norm", "share_att_key": True,
            "position_biased_input": False,
        },
    ),
    Architecture("electra", "ElectraForPreTraining", TEXT, _TEXT, dynamo=True),
    Architecture("gpt2", "GPT2LMHeadModel", TEXT, {"n_embd": 32, "n_layer": 2, "n_head": 4}, "distilbert/distilgpt2"),
    Architecture(
        "llama", "LlamaForCausalLM", TEXT, _TEXT | {"num_key_value_heads": 2}, "HuggingFaceTB/SmolLM2-135M-Instruct"
    ),
    Architecture(
        "t5-encoder", "T5EncoderModel", TEXT,
        {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4, "vocab_size": 100},
        "google-t5/t5-small", outputs=_STATES,
    ),
    Architecture(
        "convnext", "ConvNextForImageClassification", IMAGE, {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 2, 1]},
        config=_IMAGENET,
    ),
    Architecture(
        "swin", "SwinForImageClassification", SQUARE_IMAGE, {"embed_dim": 8, "depths": [2, 2], "num_heads": [2, 4]},
        config=_IMAGENET,
    ),
    Architecture(
        "mobilenetv2", "MobileNetV2ForImageClassification", SQUARE_IMAGE, {"depth_multiplier": 0.25}, config=_IMAGENET
    ),
    Architecture(
        "efficientnet", "EfficientNetForImageClassification", IMAGE,
        {"width_coefficient": 0.25, "depth_coefficient": 0.5, "hidden_dim": 320},
        config=_IMAGENET | {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280},
    ),
    Architecture(
        "regnet", "RegNetForImageClassification", IMAGE,
        {"hidden_sizes": [16, 32], "depths": [1, 2], "groups_width": 8}, config=_IMAGENET, dynamo=True,
    ),
    Architecture(
        "dinov2", "Dinov2Model", IMAGE, _ENCODER | {"image_size": 70}, "facebook/dinov2-small", outputs=_STATES
    ),
    Architecture(
        "segformer", "SegformerForSemanticSegmentation", IMAGE,
        {"hidden_sizes": [8, 16, 20, 32], "depths": [1, 1, 1, 1], "decoder_hidden_size": 16},
        config={"num_labels": 150}, sizes={"height": 512, "width": 512},
    ),
    Architecture(
        "detr", "DetrForObjectDetection", IMAGE,
        _SEQ2SEQ | {"num_queries": 5, "backbone_config": _TINY_RESNET},
        config={"num_labels": 91, "backbone_config": _RESNET}, sizes={"height": 480, "width": 640},
        outputs=("logits", "pred_boxes"),
    ),
    Architecture(
        "whisper", "WhisperForConditionalGeneration",
        (Feed("input_features", ("batch", 80, 3000)), *(Feed(f"decoder_{name}", shape) for name, shape in TEXT)),
        _SEQ2SEQ | {"vocab_size": 100, "pad_token_id": 0}, "openai/whisper-tiny", sizes={"length": 32},
    ),
    Architecture(
        "wav2vec2", "Wav2Vec2ForCTC", (Feed("input_values", ("batch", "samples")),),
        _ENCODER | {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2},
        "facebook/wav2vec2-base-960h",
    ),
)  # fmt: skip


def export(target: Path, architecture: Architecture, tiny: bool = False) -> None:
    import torch

    example = {name: torch.from_numpy(x) for name, x in architecture.inputs(batch=2).items()}
    model = build(architecture, example, tiny)
    no_cache = {"use_cache": False} if model.can_generate() else {}

    class Positional(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
            results = self.model(**dict(zip(example, inputs, strict=True)), **no_cache)
            return tuple(results[name] for name in architecture.outputs)

    axes = {name: {i: dim for i, dim in enumerate(shape) if isinstance(dim, str)} for name, shape in architecture.feeds}
    dynamic = {"dynamic_shapes": (tuple(axes.values()),)} if architecture.dynamo else {"dynamic_axes": axes}
    names = {"input_names": list(example), "output_names": list(architecture.outputs)}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # tracing warns about every branch
        arguments = (Positional().eval(), tuple(example.values()), target)
        torch.onnx.export(*arguments, dynamo=architecture.dynamo, opset_version=18, verbose=False, **names, **dynamic)


def build(architecture: Architecture, example: Mapping[str, Any], tiny: bool) -> Any:
    import torch
    import transformers

    model_class = getattr(transformers, architecture.model_class)
    if architecture.checkpoint and not tiny:
        return model_class.from_pretrained(architecture.checkpoint, dtype=torch.float32).eval()
    torch.manual_seed(0)
    settings = copy.deepcopy({**architecture.config, **(architecture.tiny if tiny else {})})
    model = model_class(model_class.config_class(**settings)).eval()
    # Freshly initialised, biases are zero and deep networks fade to nothing, so a wrong layer could go unnoticed.
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() > 1:
                parameter.normal_(std=parameter[0].numel() ** -0.5)
            else:
                parameter += 0.1 * torch.randn_like(parameter)
        for norm in (module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)):
            norm.train().momentum = 1
            norm.weight.uniform_(0.5, 1)
        model(**example)
    return model.eval()


def difference(ours: list[Array], theirs: list[Array]) -> float:
    """The largest difference, as a share of the largest value of the same output."""
    return max(float(np.abs(x - y).max() / np.abs(y).max()) for x, y in zip(ours, theirs, strict=True))


def load_palmtop(path: Path, inputs: dict[str, Array], threads: int) -> Run:
    model = palmtop.compile(path, threads=threads)
    return lambda: list(model.run(inputs).values())


def load_onnxruntime(path: Path, inputs: dict[str, Array], threads: int) -> Run:
    import onnxruntime

    from benchmarks.engines.onnxruntime import SLOW_FUSIONS

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"], disabled_optimizers=SLOW_FUSIONS)
    return lambda: session.run(None, inputs)


def load_openvino(path: Path, inputs: dict[str, Array], threads: int) -> Run:
    """Compiled for these very shapes, which is its fastest.

    It refuses a pool that is larger than the image, as EfficientNet's is, and so is given the mean that this takes.
    """
    openvino = import_openvino()
    core, longest_side = openvino.Core(), max(max(array.shape) for array in inputs.values())
    model = core.read_model(path)
    for node in model.get_ops():
        if node.get_type_name() == "AvgPool" and min(node.get_attributes()["kernel"]) > longest_side:
            mean = openvino.opset13.reduce_mean(node.input_value(0), [2, 3], keep_dims=True)
            node.output(0).replace(mean.output(0))
    model.reshape({name: list(array.shape) for name, array in inputs.items()})
    request = core.compile_model(model, "CPU", latency_config(threads, "fp32")).create_infer_request()
    return lambda: list(request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple())


PEERS = {"ONNX Runtime": load_onnxruntime, "OpenVINO": load_openvino}


def interleaved_seconds(runs: Sequence[Run], rounds: int) -> list[float]:
    """The median time of each, from turns that alternate, so that a change in the machine's speed reaches all."""
    samples: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds):
        for run, seconds in zip(runs, samples, strict=True):
            time.sleep(PAUSE_SECONDS)
            turn_ends = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < turn_ends:
                run()
                seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds) for seconds in samples]


def parse_arguments() -> argparse.Namespace:
    names = ", ".join(architecture.name for architecture in ARCHITECTURES)
    parser = argparse.ArgumentParser(
        "python -m benchmarks.architectures",
        description="Export architectures to ONNX, and time palmtop beside ONNX Runtime and OpenVINO in fp32.",
        epilog=f"Architectures: {names}",
    )
    add = parser.add_argument
    add("names", nargs="*", default=["*"], metavar="PATTERN", help="such as gpt2 or '*net*' (default: all)")
    add("-t", "--threads", nargs="+", type=int, default=(1, 2), metavar="N", help="default: 1 and 2")
    add("--rounds", type=int, default=5, metavar="N", help="turns for each engine; 0 only compares (default: 5)")
    add("--cache", type=Path, default=user_cache_path("palmtop-benchmarks"), metavar="DIR", help="default: %(default)s")
    arguments = parser.parse_args()
    arguments.chosen = [x for x in ARCHITECTURES if any(fnmatch(x.name, pattern) for pattern in arguments.names)]
    if not arguments.chosen:
        parser.error(f"no architecture matches. Choose from: {names}")
    return arguments


def main() -> int:
    arguments, status = parse_arguments(), 0
    cache = Cache(arguments.cache.resolve(), lambda step: print(step, file=sys.stderr))
    peer_columns = "".join(f"{f'{peer} ms':>17}{'speed-up':>10}" for peer in PEERS)
    print(f"{'':14}{'threads':>8}{'difference':>12}{'palmtop ms':>12}{peer_columns}")
    for architecture in arguments.chosen:
        try:
            path = cache.converted(f"{architecture.name}.onnx", PACKAGES, export, architecture)
            for threads in arguments.threads:
                runs = [load(path, architecture.inputs(), threads) for load in (load_palmtop, *PEERS.values())]
                outputs, reference, *_ = (run() for run in runs)  # which also warms each one up
                line = f"{architecture.name:14}{threads:8}{difference(outputs, reference):12.1e}"
                if arguments.rounds > 0:
                    ours, *peers = interleaved_seconds(runs, arguments.rounds)
                    line += f"{ours * 1e3:12.2f}"
                    line += "".join(f"{theirs * 1e3:17.2f}{theirs / ours:9.2f}x" for theirs in peers)
                print(line, flush=True)
        except (palmtop.PalmtopError, StepError) as error:
            print(f"{architecture.name}: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    from benchmarks import architectures  # under its own name, by which the exporting process finds `export`

    sys.exit(architectures.main())
