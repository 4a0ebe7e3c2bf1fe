"""`sentence_embedding`, against torch on each text without its padding."""

import json

import numpy as np
import pytest
from checkpoints import padded_batch, reference_outputs, save_checkpoint

import palmtop
from palmtop import importers
from palmtop.graph import interpret

pytestmark = pytest.mark.models

WIDTH = 24
POOLINGS = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(0),
    "mean": lambda states: states.mean(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "weightedmean": lambda states: np.average(states, 0, weights=np.arange(len(states)) + 1),
    "lasttoken": lambda states: states[-1],
}
MEAN = ("Pooling", {"pooling_mode": "mean"})


@pytest.fixture
def encoder(tmp_path):
    return save_checkpoint(tmp_path, layers=1, width=WIDTH)


def save_modules(folder, *modules):
    """Each module is its class, its configuration and perhaps a torch module with its weights."""
    from safetensors.torch import save_model

    listing = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for number, (kind, config, *weights) in enumerate(modules, 1):
        path = folder / f"{number}_{kind}"
        listing.append({"path": path.name, "type": kind if "." in kind else f"sentence_transformers.models.{kind}"})
        if config is not None:
            path.mkdir(exist_ok=True)
            (path / "config.json").write_text(json.dumps(config))
        for module in weights:
            save_model(module, str(path / "model.safetensors"))
    (folder / "modules.json").write_text(json.dumps(listing))


def pooled(encoder, inputs, modes=("mean",)):
    states = reference_outputs(encoder, inputs)["last_hidden_state"]
    texts = [row[mask == 1] for row, mask in zip(states, inputs["attention_mask"], strict=True)]
    return np.array([np.concatenate([POOLINGS[mode](text) for mode in modes]) for text in texts], np.float32)


def assert_embeds(folder, inputs, expected):
    outputs = interpret(importers.load(folder).graph, inputs)
    assert list(outputs) == ["last_hidden_state", "pooler_output", "sentence_embedding"]
    np.testing.assert_allclose(outputs["sentence_embedding"], expected, atol=2e-5, strict=True)


@pytest.mark.parametrize(
    ("config", "modes"),
    [
        *(({"pooling_mode": mode}, [mode]) for mode in POOLINGS),
        ({"pooling_mode": ["mean", "cls"], "pooling_mode_max_tokens": True}, ["mean", "cls"]),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}, ["cls", "mean"]),
        ({"pooling_mode_cls_token": False}, ["mean"]),
    ],
)
def test_poolings(tmp_path, encoder, config, modes):
    save_modules(tmp_path, ("Pooling", config))
    for left in False, True:
        inputs = padded_batch(encoder.config, left=left)
        assert_embeds(tmp_path, inputs, pooled(encoder, inputs, modes))


@pytest.mark.parametrize("activation", ["Identity", "Tanh", "ReLU", "LeakyReLU", "GELU", "Sigmoid", "SiLU"])
def test_modules_after_the_pooling(tmp_path, encoder, activation):
    import torch
    from torch import nn

    torch.manual_seed(0)
    first = nn.ModuleDict({"linear": nn.Linear(WIDTH, 10), "residual": nn.Linear(WIDTH, 10, bias=False)})
    second = nn.ModuleDict({"linear": nn.Linear(10, 10, bias=False)})
    norm = nn.ModuleDict({"norm": nn.LayerNorm(10)})
    nn.init.normal_(norm.norm.bias)
    function = getattr(nn, activation)
    named = {"activation_function": f"{function.__module__}.{activation}"}
    save_modules(
        tmp_path,
        MEAN,
        ("Dense", {"out_features": 10, "use_residual": True} | named, first),
        ("Dropout", {"dropout": 0.5}),
        ("Dense", {"out_features": 10, "bias": False}, second),
        ("LayerNorm", {"dimension": 10}, norm),
        ("Normalize", None),
    )
    (tmp_path / "config_sentence_transformers.json").write_text('{"truncate_dim": 7}')
    inputs = padded_batch(encoder.config)
    x = torch.tensor(pooled(encoder, inputs))
    x = second.linear(function()(first.linear(x)) + first.residual(x)).tanh()
    assert_embeds(tmp_path, inputs, nn.functional.normalize(norm.norm(x))[:, :7].detach().numpy())


@pytest.mark.parametrize(
    ("modules", "cause"),
    [
        ([MEAN, ("mine.Normalize", None)], "mine.Normalize"),
        ([("WeightedLayerPooling", {}), MEAN], "does not start with"),
        ([("Pooling", {"pooling_mode": "median"})], "median"),
        ([("Pooling", {"include_prompt": False})], "leaves out the prompt"),
        ([("Pooling", None)], "1_Pooling/config.json"),
        ([MEAN, ("Dense", {"out_features": 4})], "2_Dense/model.safetensors"),
        ([MEAN, ("Normalize", {"module_input_name": "token_embeddings"})], "token_embeddings"),
    ],
)
def test_what_cannot_be_reproduced_leaves_the_encoder_as_it_is(tmp_path, encoder, caplog, modules, cause):
    save_modules(tmp_path, *modules)
    (tmp_path / "config_sentence_transformers.json").write_text('{"prompts": {"query": "query: "}}')
    assert list(importers.load(tmp_path).graph.outputs) == ["last_hidden_state", "pooler_output"]
    assert cause in caplog.text


@pytest.mark.slow
def test_a_compiled_model_follows_its_modules(tmp_path, encoder):
    inputs = padded_batch(encoder.config)

    def embedding():
        with palmtop.compile(tmp_path) as model:
            return model.run(inputs).get("sentence_embedding")

    assert embedding() is None
    save_modules(tmp_path, MEAN)
    np.testing.assert_allclose(embedding(), pooled(encoder, inputs), atol=2e-5)
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode": list(POOLINGS)}))
    np.testing.assert_allclose(embedding(), pooled(encoder, inputs, POOLINGS), atol=2e-5)


def test_a_row_of_padding_gives_zeros(tmp_path, encoder):
    save_modules(tmp_path, ("Pooling", {"pooling_mode": list(POOLINGS)}), ("Normalize", None))
    outputs = interpret(importers.load(tmp_path).graph, padded_batch(encoder.config, (3, 0)))
    assert not outputs["sentence_embedding"][1].any()


def test_a_published_model():
    import transformers

    name = "sentence-transformers/all-MiniLM-L6-v2"
    encoder = transformers.AutoModel.from_pretrained(name).eval()
    inputs = padded_batch(encoder.config)
    means = pooled(encoder, inputs)
    assert_embeds(name, inputs, means / np.linalg.norm(means, axis=1, keepdims=True))
