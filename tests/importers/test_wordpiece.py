"""Tokenizers that have only a vocab.txt, against transformers."""

import json

import pytest

from palmtop import importers
from palmtop.inputs.samples import sample_texts

ODD_TEXTS = ["", "Thé vert, 日本語\x00!", "the [MASK] [mask] teas", "Matcha <tea>", "a" * 200]
WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    "the",
    "thé",
    "Thé",
    "The",
    "\u2028",
    "tea",
    "##s",
    "日",
    "<unk>",
]


def assert_matches(source, texts):
    import transformers

    ours, theirs = importers.load_tokenizer(source), transformers.AutoTokenizer.from_pretrained(source)
    assert [ours.encode(text).ids for text in texts] == theirs(texts)["input_ids"]
    pair = theirs("the tea", "teas", return_token_type_ids=True)
    assert ours.encode("the tea", "teas").type_ids == pair["token_type_ids"]


def save(folder, words=WORDS, **settings):
    (folder / "vocab.txt").write_bytes("".join(f"{word}\r\n" for word in words).encode())
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "BertTokenizer"} | settings))


@pytest.mark.models
@pytest.mark.parametrize("name", ["dslim/bert-base-NER", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"])
def test_published_vocabularies(name):
    assert_matches(name, [*sample_texts(), *ODD_TEXTS])


@pytest.mark.models
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"do_lower_case": False},
        {"do_lower_case": False, "strip_accents": True},
        {"strip_accents": False, "tokenize_chinese_chars": False, "unk_token": "<unk>"},
    ],
)
def test_settings_and_added_tokens(tmp_path, settings):
    save(tmp_path, **settings)
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<tea>": len(WORDS) + 1, "matcha": len(WORDS)}))
    assert_matches(tmp_path, ODD_TEXTS)


def test_another_kind_of_vocabulary_is_not_taken_for_berts(tmp_path):
    save(tmp_path, tokenizer_class="BertJapaneseTokenizer")
    assert importers.load_tokenizer(tmp_path) is None
    save(tmp_path, ["<s>", "</s>", "tea"])
    assert importers.load_tokenizer(tmp_path) is None
