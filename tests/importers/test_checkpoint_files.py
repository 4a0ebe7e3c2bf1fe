"""Finding and reading a model's files, and what is said when they are wrong."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from palmtop import ModelError, UnsupportedError, importers
from palmtop.graph import interpret
from palmtop.importers.repository import Folder
from palmtop.importers.weights import ModuleWeights

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 440449768\n"
WORDS = "embeddings.word_embeddings.weight"


@pytest.fixture
def folder(tmp_path):
    """The smallest checkpoint: a BERT without layers."""
    config = {"model_type": "bert", "vocab_size": 5, "hidden_size": 12, "num_hidden_layers": 0}
    (tmp_path / "config.json").write_text(json.dumps(config))
    shapes = {
        WORDS: (5, 12),
        "embeddings.position_embeddings.weight": (512, 12),
        "embeddings.token_type_embeddings.weight": (2, 12),
        "embeddings.LayerNorm.weight": (12,),
        "embeddings.LayerNorm.bias": (12,),
    }
    save_file({name: np.ones(shape, np.float32) for name, shape in shapes.items()}, tmp_path / "model.safetensors")
    return tmp_path


def configure(folder, **options):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | options))


def negation():
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xy")
    return onnx.helper.make_model(onnx.helper.make_graph([onnx.helper.make_node("Neg", ["x"], ["y"])], "g", [x], [y]))


def save_onnx(path):
    path.parent.mkdir(exist_ok=True)
    onnx.save(negation(), path)
    return path


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("is_decoder", True),
        ("is_causal", True),
        ("add_cross_attention", True),
        ("pruned_heads", {"0": [1]}),
        ("position_embedding_type", "relative_key"),
        ("hidden_act", "mish"),
        ("architectures", ["BertForMultipleChoice"]),
        ("quantization_config", {"bits": 4}),
        ("auto_map", {"AutoModel": "modeling.Custom"}),
    ],
)
def test_options_that_change_the_result_are_refused_by_name(folder, key, value):
    configure(folder, **{key: value})
    with pytest.raises(UnsupportedError, match=key):
        importers.load(folder)


def test_an_unsupported_family_lists_the_supported(folder):
    configure(folder, model_type="gpt2")
    with pytest.raises(UnsupportedError, match=r"gpt2.*bert, distilbert, resnet, roberta, vit"):
        importers.load(folder)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model_type", None),
        ("model_type", ["bert"]),
        ("hidden_size", "12"),
        ("vocab_size", -1),
        ("num_attention_heads", 0),
        ("num_attention_heads", 5),
        ("layer_norm_eps", "small"),
        ("architectures", "BertModel"),
    ],
)
def test_impossible_values_are_named(folder, key, value):
    configure(folder, **{key: value})
    with pytest.raises(ModelError, match=f"{key} must be"):
        importers.load(folder)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", b'{"model_type": ', "not valid JSON"),
        ("config.json", b'{"a": "\xe9"}', "not valid JSON"),
        ("config.json", b"[]", "JSON object"),
        ("config.json", LFS_POINTER, "git lfs pull"),
        ("model.safetensors", LFS_POINTER, "git lfs pull"),
        ("model.safetensors", b"", "empty"),
        ("model.safetensors", b"<html>Not found</html>", "cut short or damaged"),
    ],
)
def test_damaged_files(folder, name, content, message):
    (folder / name).write_bytes(content)
    with pytest.raises(ModelError, match=f"{name}.*{message}"):
        importers.load(folder)


@pytest.mark.parametrize("kept", [4, 100, -1])
def test_cut_weights(folder, kept):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ModelError, match="cut short"):
        importers.load(folder)


def test_weights_cut_after_loading(folder):
    weights = [node for node in importers.load(folder).graph.nodes if node.name == WORDS]
    (folder / "model.safetensors").write_bytes(b"")
    with pytest.raises(ModelError, match="changed while"):
        weights[0].load()


@pytest.mark.parametrize(
    ("replacement", "error", "message"),
    [
        ({}, ModelError, f"no tensor {WORDS}"),
        ({WORDS: np.ones((6, 12), np.float32)}, ModelError, r"\[6, 12\].*\[5, 12\]"),
        ({WORDS: np.ones(5, np.float32)}, ModelError, r"\[5\].*\[5, 12\]"),
        ({WORDS: np.ones((5, 12), np.int8)}, UnsupportedError, "I8"),
    ],
)
def test_wrong_tensors(folder, replacement, error, message):
    path = folder / "model.safetensors"
    save_file({name: tensor for name, tensor in load_file(path).items() if name != WORDS} | replacement, path)
    with pytest.raises(error, match=message):
        importers.load(folder)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ({}, "no weight_map"),
        ({"weight_map": {WORDS: "model-2.safetensors"}}, "Cannot read .*model-2.safetensors"),
        ({"weight_map": {WORDS: "../model.safetensors"}}, "own folder"),
    ],
)
def test_wrong_shard_indexes(folder, index, message):
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(ModelError, match=message):
        importers.load(folder)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("pytorch_model.bin", b"PK\x03\x04", "pickled"),
        ("model.gguf", b"GGUF\x03\0\0\0", "GGUF"),
        ("model.tflite", b"\x1c\0\0\0TFL3", "LiteRT"),
        ("model.onnx", b"GGUF\x03\0\0\0", "GGUF"),
        ("model.onnx", LFS_POINTER, "git lfs pull"),
    ],
)
def test_other_formats_are_named_as_a_file_and_in_a_folder(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    for source in (tmp_path, tmp_path / name):
        with pytest.raises(ModelError, match=message):
            importers.load(source)


def test_incomplete_folders(folder):
    with pytest.raises(ModelError, match="Give the folder"):
        importers.load(folder / "model.safetensors")
    (folder / "config.json").unlink()
    with pytest.raises(ModelError, match=r"no config\.json"):
        importers.load(folder)
    (folder / "model.safetensors").unlink()
    with pytest.raises(ModelError, match="holds no model"):
        importers.load(folder)


@pytest.mark.parametrize("path", ["modle.onnx", "./bert", "a/b/c", "my model", "~nobody-at-all/x", Path("bert")])
def test_a_mistyped_path_is_not_taken_for_a_hub_name(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModelError, match="There is no file or folder"):
        importers.load(path)


@pytest.mark.parametrize(("model", "message"), [("", "empty"), (None, "NoneType"), (b"bert", "bytes")])
def test_things_that_are_not_models(model, message):
    with pytest.raises(ModelError, match=message):
        importers.load(model)


@pytest.mark.parametrize("name", ["model.onnx", "onnx/model.onnx", "encoder.onnx"])
def test_onnx_as_a_file_a_folder_or_a_proto(tmp_path, name):
    path = save_onnx(tmp_path / name)
    for source in (path, str(path), tmp_path, negation()):
        assert interpret(importers.load(source).graph, {"x": np.float32([1, -2])})["y"].tolist() == [-1, 2]
    assert importers.load(tmp_path).files == (path,)


def test_which_of_several_models_a_folder_means(folder):
    for name in ("a.onnx", "b.onnx"):
        save_onnx(folder / name)
    assert list(importers.load(folder).graph.outputs) == ["last_hidden_state"]
    (folder / "model.safetensors").unlink()
    with pytest.raises(ModelError, match=r"several ONNX models: a\.onnx, b\.onnx"):
        importers.load(folder)
    usual = save_onnx(folder / "onnx/model.onnx")
    assert importers.load(folder).files == (usual,)


def test_identity(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    on_hub = importers.identity("bert-base")
    assert on_hub == importers.identity("google-bert/bert-base-uncased")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    assert importers.identity("bert-base") != on_hub
    (tmp_path / "bert-base").mkdir()
    assert importers.identity("bert-base") == importers.identity(tmp_path / "bert-base") == str(tmp_path / "bert-base")
    assert importers.identity(negation()) is None


def test_identity_imports_nothing_heavy():
    code = "import sys, palmtop.importers as i; i.identity('bert-base'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "onnx", "huggingface_hub", "tokenizers", "palmtop.graph"} & set(modules)


def test_the_tokenizer_is_found_and_neither_pads_nor_truncates(tmp_path):
    sources = (tmp_path, save_onnx(tmp_path / "model.onnx"), save_onnx(tmp_path / "onnx/model.onnx"))
    assert [importers.load_tokenizer(source) for source in (*sources, negation())] == [None] * 4
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "thé": 1, "vert": 2}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.enable_padding(length=8)
    tokenizer.enable_truncation(2)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    for source in sources:
        assert importers.load_tokenizer(source).encode("thé vert thé").ids == [1, 2, 1]
    assert importers.load_tokenizer(save_onnx(tmp_path / "unrelated/model.onnx")) is None
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(ModelError, match="not a valid tokenizer"):
        importers.load_tokenizer(tmp_path)


@pytest.mark.parametrize("padding", [0, 1])
def test_weights_are_aligned_and_leave_memory_with_their_arrays(tmp_path, padding):
    path, count = tmp_path / "model.safetensors", 4 << 20
    save_file({str(number): np.full(count, number, np.float32) for number in range(4)}, path)
    with path.open("rb") as file:
        header = file.read(int.from_bytes(file.read(8), "little")) + b" " * padding
        data = file.read()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)
    del data

    before = psutil.Process().memory_info().rss
    weights = ModuleWeights.open(Folder(tmp_path))
    for number in range(4):
        array = weights.tensor(str(number), count).load()
        assert array.flags.aligned
        assert array.min() == array.max() == number
        del array
    # The allocator may keep one freed tensor's worth for the next.
    assert psutil.Process().memory_info().rss - before < 1.5 * 4 * count
