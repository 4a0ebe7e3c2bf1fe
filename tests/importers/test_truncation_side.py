"""A text that is too long loses tokens from the end that the tokenizer's settings name."""

import json

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import palmtop
from palmtop.backends.signature import Signature
from palmtop.graph import INT64, Graph, Input, symbol
from palmtop.importers import load_tokenizer
from palmtop.inputs.sizes import Interface
from palmtop.inputs.texts import TextFeeds

WORDS = ["?", "[CLS]", "[SEP]", *"abcdefg"]
TEXTS = ["a b c d e f g", "a b", "a b " * 20_000 + "c d e", "a b c d" + " " * 100_000 + "e"]


def save_tokenizer(folder, has_special_tokens, stored_side, configured_side):
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    if has_special_tokens:
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    if stored_side:
        tokenizer.enable_truncation(100, direction=stored_side)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"model_max_length": 5, "truncation_side": configured_side}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return tokenizer


@pytest.mark.parametrize("has_special_tokens", [False, True])
@pytest.mark.parametrize(
    ("stored_side", "configured_side", "side"),
    [(None, None, "right"), (None, "left", "left"), ("left", None, "left"), ("left", "right", "right")],
)
def test_texts_are_cut_as_the_tokenizer_would(tmp_path, has_special_tokens, stored_side, configured_side, side):
    reference = save_tokenizer(tmp_path, has_special_tokens, stored_side, configured_side)
    reference.enable_truncation(5, direction=side)
    ids = Input("input_ids", INT64, (symbol("batch"), symbol("length")))()
    feeds = TextFeeds(Interface.of(Signature.of(Graph((ids,), {}))), load_tokenizer(tmp_path), TEXTS).batches(1)
    for feed, text in zip(feeds, TEXTS, strict=True):
        np.testing.assert_array_equal(feed["input_ids"], [reference.encode(text).ids])


def test_an_unknown_side_is_refused(tmp_path):
    save_tokenizer(tmp_path, False, None, "middle")
    with pytest.raises(palmtop.UnsupportedError, match="truncation_side"):
        load_tokenizer(tmp_path)
