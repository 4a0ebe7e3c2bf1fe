"""Adds `sentence_embedding` to an encoder, by the modules that sentence-transformers lists in `modules.json`."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from palmtop.errors import PalmtopError, UnsupportedError
from palmtop.graph import FLOAT32, Graph, Node, constant, dims, ops
from palmtop.importers.config import Config
from palmtop.importers.families.layers import layer_norm, linear
from palmtop.importers.file_names import CONFIG, MODULES, SENTENCE_ENCODER_CONFIG, SENTENCE_MODEL_CONFIG, WEIGHTS
from palmtop.importers.files import read_json_list
from palmtop.importers.pooling import POOLINGS, Tokens
from palmtop.importers.repository import Repository, RepositoryMovedError
from palmtop.importers.weights import ModuleWeights

EMBEDDING = "sentence_embedding"
_STATES = "last_hidden_state"

# Older configurations have a flag for each pooling. The results are joined in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}

# Only an activation's class name is saved, so each has torch's default arguments.
_ACTIVATIONS: Mapping[str, Callable[[Node], Node]] = {
    "Identity": lambda x: x,
    "Tanh": ops.tanh,
    "ReLU": ops.relu,
    "LeakyReLU": lambda x: ops.maximum(x, ops.mul(x, 0.01)),
    "GELU": ops.Gelu(),
    "Sigmoid": ops.sigmoid,
    "SiLU": ops.silu,
}
_TORCH_EPSILON = 1e-5
_MIN_NORM = 1e-12


def with_sentence_embedding(graph: Graph, repository: Repository) -> Graph:
    """Add the output `sentence_embedding`, if the repository describes one.

    If palmtop cannot reproduce the modules, it logs a warning and returns the graph as it is.
    """
    masks = [node for node in graph.inputs if node.name == "attention_mask"]
    if not masks or _STATES not in graph.outputs:
        return graph
    try:
        if embedding := _embed(repository, graph.outputs[_STATES], masks[0]):
            return replace(graph, outputs={**graph.outputs, EMBEDDING: embedding})
    except RepositoryMovedError:
        raise
    except PalmtopError as error:
        # If the file is not listed, the error only means that the hub is out of reach. There may be no modules at all.
        if MODULES in repository.names:
            logging.getLogger(__name__).warning("%s has no output %s. %s", repository, EMBEDDING, error)
    return graph


def _embed(repository: Repository, states: Node, attention_mask: Node) -> Node | None:
    """Build the embedding from the tokens' states. Returns None if the model does not define one vector for a text."""
    modules_file = repository.find(MODULES)
    if not modules_file:
        return None
    modules = [_kind_and_folder(Config(modules_file, entry)) for entry in read_json_list(modules_file)]
    model = _optional_config(repository, SENTENCE_MODEL_CONFIG)
    if len(modules) < 2 or model.string("model_type", "SentenceTransformer") != "SentenceTransformer":
        return None
    encoder, (second_kind, pooling_folder), *later = modules
    if encoder != ("Transformer", PurePosixPath()) or second_kind != "Pooling":
        raise UnsupportedError(f"{modules_file} does not start with the folder's own Transformer and then Pooling.")
    _check_gives_token_states(_optional_config(repository, SENTENCE_ENCODER_CONFIG))

    x = _pool(Config(repository.fetch(str(pooling_folder / CONFIG))), model, Tokens(states, attention_mask))
    for kind, folder in later:
        x = _apply_module(repository, kind, folder, x)
    width = dims.fixed(x.shape[1])
    kept = model.integer("truncate_dim", width)
    return ops.Slice(1, 0, kept)(x) if kept < width else x


def _apply_module(repository: Repository, kind: str, folder: PurePosixPath, x: Node) -> Node:
    def weights() -> ModuleWeights:
        return ModuleWeights.of_module(repository.fetch(str(folder / WEIGHTS)), str(folder))

    match kind:
        case "Dense":
            return _dense(Config(repository.fetch(str(folder / CONFIG))), weights(), x)
        case "LayerNorm":
            return layer_norm(weights() / "norm", x, _TORCH_EPSILON)
        case "Normalize":
            _check_works_on_embedding(_optional_config(repository, str(folder / CONFIG)))
            return _normalise(x)
        case "Dropout":
            return x
    raise UnsupportedError(f"Its {MODULES} lists {kind}, which palmtop does not implement.")


def _optional_config(repository: Repository, name: str) -> Config:
    return Config(repository.fetch(name)) if name in repository.names else Config(Path(name), {})


def _kind_and_folder(entry: Config) -> tuple[str, PurePosixPath]:
    """The class name and the folder of one entry in `modules.json`.

    sentence-transformers has moved its classes between packages, so only the last part of their names counts. A class
    from another library keeps its full name.
    """
    kind, folder = entry.string("type", ""), PurePosixPath(entry.string("path", ""))
    if folder.is_absolute() or ".." in folder.parts:
        raise entry.invalid("path", "a folder inside the model's own")
    return kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind, folder


def _check_gives_token_states(encoder: Config) -> None:
    encoder.choice("transformer_task", ["feature-extraction"], "feature-extraction")
    encoder.choice("module_output_name", ["token_embeddings"], "token_embeddings")
    text = encoder.section("modality_config").section("text")
    text.choice("method", ["forward"], "forward")
    text.choice("method_output_name", [_STATES], _STATES)
    encoder.refuse("config_args", "config_kwargs")


def _check_works_on_embedding(module: Config) -> None:
    for key in "module_input_name", "module_output_name":
        module.choice(key, [EMBEDDING], EMBEDDING)


def _pool(config: Config, model: Config, tokens: Tokens) -> Node:
    prompts = model.section("prompts")
    if not config.flag("include_prompt", True) and any(prompts.string(name, "") for name in prompts):
        raise UnsupportedError(f"{config.path} leaves out the prompt, and token ids do not say where that ends.")
    pooled = [POOLINGS[mode](tokens) for mode in _pooling_modes(config)]
    joined = ops.Concat(2)(*pooled) if len(pooled) > 1 else pooled[0]
    batch, _, width = joined.shape
    return ops.Reshape((batch, width))(joined)


def _pooling_modes(config: Config) -> list[str]:
    if "pooling_mode" not in config:
        return [mode for flag, mode in _POOLING_FLAGS.items() if config.flag(flag, False)] or ["mean"]
    if not config.has_list("pooling_mode"):
        return [config.choice("pooling_mode", POOLINGS)]
    modes = config.strings("pooling_mode")
    if not modes or not set(modes) <= POOLINGS.keys():
        raise config.invalid("pooling_mode", f"a list of {', '.join(POOLINGS)}")
    return modes


def _dense(config: Config, weights: ModuleWeights, x: Node) -> Node:
    _check_works_on_embedding(config)
    activation = config.string("activation_function", "torch.nn.Tanh")
    class_name = activation.rpartition(".")[2]
    if not activation.startswith("torch.nn.") or class_name not in _ACTIVATIONS:
        raise UnsupportedError(f"{config.path} names the activation {activation}, which palmtop does not implement.")
    width = config.integer("out_features")
    y = _ACTIVATIONS[class_name](linear(weights / "linear", x, width, has_bias=config.flag("bias", True)))
    if not config.flag("use_residual", False):
        return y
    return ops.add(y, x if x.shape[1] == width else linear(weights / "residual", x, width, has_bias=False))


def _normalise(x: Node) -> Node:
    norm = ops.sqrt(ops.Reduce(ops.add, (1,))(ops.mul(x, x)))
    # `_MIN_NORM` rounds to zero in fp16, which some devices compute in. The `where` avoids 0 / 0 there.
    divisor = ops.where(ops.equal(norm, 0), constant(1, FLOAT32), ops.maximum(norm, _MIN_NORM))
    return ops.div(x, divisor, name="normalize")
