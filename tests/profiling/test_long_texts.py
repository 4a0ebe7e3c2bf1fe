"""Texts that are longer than the model takes."""

import random

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

import palmtop
from palmtop.errors import InputError
from palmtop.inputs.long_texts import shortened

PIECES = ["?", "a", "b", "ab", "aa", "日", "▁", "▁a", ","]
IDS = {piece: number for number, piece in enumerate(PIECES)}
LONG = 150_000


def make_tokenizer(kind):
    if kind == "wordpiece":
        tokenizer = Tokenizer(models.WordPiece(IDS | {"##a": 20, "##b": 21}, unk_token="?"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    elif kind == "bpe":  # With no pre-tokenizer, the whole text is one word.
        tokenizer = Tokenizer(models.BPE(IDS, [("a", "b"), ("a", "a")], unk_token="?", fuse_unk=True))
    else:
        tokenizer = Tokenizer(models.Unigram([(piece, -1 - n / 7) for n, piece in enumerate(PIECES)], 0))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    return tokenizer


def jumble(parts, count):
    return "".join(random.Random(0).choices(parts, k=count))


@pytest.mark.parametrize("kind", ["wordpiece", "bpe", "unigram"])
@pytest.mark.parametrize(
    "text",
    [
        pytest.param(jumble(["a", "b", " ", ","], LONG), id="words"),
        pytest.param(jumble(["a", "b"], LONG) + " a b", id="one word"),
        pytest.param("日" * LONG, id="no spaces"),
        pytest.param("a" + " " * LONG + "b a", id="spaces"),
        pytest.param(jumble(["a", "b ", " " * 3000, "z" * 2000], 120), id="sparse"),
    ],
)
def test_a_shortened_text_starts_with_the_same_tokens(kind, text):
    tokenizer = make_tokenizer(kind)
    short = shortened(tokenizer, text, 64)
    assert tokenizer.encode(short).ids[:64] == tokenizer.encode(text).ids[:64]
    assert len(short) < LONG / 3


@pytest.fixture
def model_with_a_hidden_limit(tmp_path):
    """Like MPNet's, its positions are computed from the ids, so its shapes do not show that there are only 40."""
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        encoder (int64[batch, sequence] input_ids) => (float[batch, sequence, 4] states) <int64 one = {1}> {
            known = Min(input_ids, one)
            ones = Max(known, one)
            positions = CumSum(ones, one)
            states = Gather(table, positions)
        }
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(41, 4, dtype=np.float32) + 1, "table"))
    onnx.save(model, tmp_path / "model.onnx")
    make_tokenizer("wordpiece").save(str(tmp_path / "tokenizer.json"))
    return tmp_path


@pytest.mark.slow
def test_the_built_in_texts_are_cut_to_the_tokenizers_limit(model_with_a_hidden_limit):
    (model_with_a_hidden_limit / "tokenizer_config.json").write_text('{"model_max_length": 40}')
    report = palmtop.profile(model_with_a_hidden_limit, iterations=1, warmup=0)
    assert report.config.sequence_length == 40
    palmtop.export(model_with_a_hidden_limit, target="onnx", output=model_with_a_hidden_limit / "out")


@pytest.mark.slow
def test_an_error_about_the_built_in_texts_says_whose_they_are(model_with_a_hidden_limit):
    folder = model_with_a_hidden_limit
    for command in (
        lambda: palmtop.profile(folder, iterations=1, warmup=0),
        lambda: palmtop.export(folder, target="onnx", output=folder / "out"),
    ):
        with pytest.raises(InputError, match=r"that palmtop made.*--seq-length.*model_max_length"):
            command()
