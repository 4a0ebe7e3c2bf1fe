"""Checkpoints, run by the interpreter, against transformers."""

import numpy as np
import pytest
from checkpoints import FAMILIES, HEADS, make_model, padded_batch, reference_outputs, save_checkpoint
from safetensors.numpy import load_file, save_file

from palmtop import importers
from palmtop.graph import dims, interpret
from palmtop.importers.families.layers import ACTIVATIONS

pytestmark = pytest.mark.models


def assert_matches(source, model, inputs=None, tolerance=2e-5):
    inputs = inputs or padded_batch(model.config)
    expected = reference_outputs(model, inputs)
    outputs = interpret(importers.load(source).graph, inputs)
    outputs.pop("sentence_embedding", None)  # transformers has none
    assert list(outputs) == list(expected)
    for name, output in outputs.items():
        np.testing.assert_allclose(output, expected[name], atol=tolerance, rtol=0, strict=True, err_msg=name)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_and_head(tmp_path, family, head):
    model = save_checkpoint(tmp_path, family, head)
    assert_matches(tmp_path, model)
    assert_matches(tmp_path, model, padded_batch(model.config, (3, 7), left=True))
    assert_matches(tmp_path, model, padded_batch(model.config, (1,)))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(tmp_path, activation):
    assert_matches(tmp_path, save_checkpoint(tmp_path, hidden_act=activation))


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bert", {"head": "ForPreTraining"}),
        ("bert", {"layer_norm_eps": 0.1, "type_vocab_size": 5}),
        ("bert", {"head": "ForSequenceClassification", "num_labels": 1}),
        ("roberta", {"pad_token_id": 0, "type_vocab_size": 1}),
        ("distilbert", {"sinusoidal_pos_embds": True, "activation": "relu"}),
    ],
)
def test_options(tmp_path, family, options):
    assert_matches(tmp_path, save_checkpoint(tmp_path, family, **options))


@pytest.mark.parametrize(("family", "longest"), [("bert", 40), ("roberta", 38), ("distilbert", 40)])
def test_the_position_table_bounds_the_length(tmp_path, family, longest):
    model = save_checkpoint(tmp_path, family)
    batch, sequence = importers.load(tmp_path).graph.inputs[0].shape
    assert dims.as_symbol(batch) == dims.Symbol("batch", 0, None)
    assert dims.as_symbol(sequence) == dims.Symbol("sequence", 1, longest)
    assert_matches(tmp_path, model, padded_batch(model.config, (longest,)))
    with pytest.raises((IndexError, RuntimeError)):
        reference_outputs(model, padded_batch(model.config, (longest + 1,)))


@pytest.mark.parametrize("family", FAMILIES)
def test_defaults_are_those_of_transformers(tmp_path, family):
    model = save_checkpoint(tmp_path, family)
    graph = importers.load(tmp_path).graph
    batch = padded_batch(model.config, (5, 5))
    assert [node.name for node in graph.inputs] == list(batch)
    ids = {"input_ids": batch["input_ids"]}
    filled = ids | {node.name: np.full((2, 5), node.op.default) for node in graph.inputs[1:]}
    expected = reference_outputs(model, ids)["last_hidden_state"]
    np.testing.assert_allclose(interpret(graph, filled)["last_hidden_state"], expected, atol=2e-5)


def test_an_empty_batch(tmp_path):
    model = save_checkpoint(tmp_path, "roberta", "ForSequenceClassification")
    inputs = {name: array[:0] for name, array in padded_batch(model.config).items()}
    assert interpret(importers.load(tmp_path).graph, inputs)["logits"].shape == (0, 3)


def test_products_are_named_after_the_checkpoints_layers(tmp_path):
    model = save_checkpoint(tmp_path, head="ForSequenceClassification")
    names = {node.name for node in importers.load(tmp_path).graph.nodes if node.op.kind == "Linear"}
    assert names == {name for name, module in model.named_modules() if type(module).__name__ == "Linear"}


def test_shards(tmp_path):
    model = make_model()
    model.save_pretrained(tmp_path, max_shard_size="10KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert_matches(tmp_path, model)
    assert set(importers.load(tmp_path).files) == set(tmp_path.iterdir())


@pytest.mark.parametrize("precision", ["half", "bfloat16", "double"])
def test_other_float_types_are_read_as_float32(tmp_path, precision):
    model = getattr(make_model(), precision)()
    model.save_pretrained(tmp_path)
    assert_matches(tmp_path, model.float())


def test_tensorflows_names_for_layer_norm(tmp_path):
    model = save_checkpoint(tmp_path)
    path = tmp_path / "model.safetensors"
    tensors = load_file(path).items()
    save_file({n.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): t for n, t in tensors}, path)
    assert_matches(tmp_path, model)


def test_a_folder_with_spaces_and_accents_and_a_config_with_a_bom(tmp_path):
    folder = tmp_path / "mes modèles [v2]" / "日本語"
    model = save_checkpoint(folder)
    config = folder / "config.json"
    config.write_text(config.read_text(), "utf-8-sig")
    assert_matches(str(folder), model)


@pytest.mark.parametrize(
    "name", ["sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"]
)
def test_published_checkpoints(name):
    import transformers

    importers.load(name)
    architecture = transformers.AutoConfig.from_pretrained(name).architectures[0]
    model = getattr(transformers, architecture).from_pretrained(name).eval()
    assert_matches(name, model, padded_batch(model.config), tolerance=1e-4)
