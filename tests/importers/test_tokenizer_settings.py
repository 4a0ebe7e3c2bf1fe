"""A tokenizer.json and the files that add to it or overrule it, against transformers."""

import json

import pytest

from palmtop import importers
from palmtop.inputs.samples import sample_texts

pytestmark = pytest.mark.models

TEXTS = ["", "The River is Wide", " Thé  riverbank, 日本!", "the [MASK] <mask> <x> <X>is [E1] riverbanks", "<s>a</s>\n"]
LETTERS = sorted(set("".join(TEXTS).lower() + "".join(TEXTS)) - set(" \n"))


def save(folder, kind):
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *special, "the", "thé", "The", "river", "is", "日", "本"]
    if kind in ("Bert", "MPNet"):
        options = {"vocab": {word: number for number, word in enumerate(words)}, "do_lower_case": False}
    elif kind in ("Roberta", "GPT2"):
        options = {"vocab": {piece: n for n, piece in enumerate(special + sorted(ByteLevel.alphabet()))}, "merges": []}
    else:
        options = {"vocab": [(piece, -1.0) for piece in [*special, *words[:5], "▁", "▁the", *LETTERS]]}
    tokenizer = getattr(transformers, f"{kind}Tokenizer")(**options)
    tokenizer.add_tokens(["[E1]"])
    tokenizer.backend_tokenizer.enable_truncation(4)
    tokenizer.backend_tokenizer.enable_padding(length=30, pad_token=tokenizer.pad_token or "<pad>")
    tokenizer.save_pretrained(folder)
    return len(tokenizer)


def update(path, **settings):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


def assert_matches(source, texts=TEXTS):
    import transformers

    ours, theirs = importers.load_tokenizer(source), transformers.AutoTokenizer.from_pretrained(source)
    assert [ours.encode(text).ids for text in texts] == theirs(texts)["input_ids"]


@pytest.mark.parametrize("kind", ["Bert", "MPNet", "Roberta", "GPT2", "XLMRoberta", "Albert", "DebertaV2"])
@pytest.mark.parametrize("is_generic", [False, True])
def test_settings_overrule_the_tokenizer(tmp_path, kind, is_generic):
    size = save(tmp_path, kind)
    config = tmp_path / "tokenizer_config.json"
    if is_generic:
        update(config, tokenizer_class="PreTrainedTokenizerFast")
    saved = config.read_text()
    added = [{"content": "[E1]"}, {"content": "riverbank", "single_word": True}, {"content": "<x>", "special": True}]
    for settings in (
        {},
        {"do_lower_case": True},
        {"do_lower_case": False, "strip_accents": True, "tokenize_chinese_chars": False},
        {"add_prefix_space": kind != "XLMRoberta"},
        {"do_lower_case": True, "added_tokens_decoder": dict(enumerate(added, size - 1))},
        {"extra_special_tokens": ["<x>"], "mask_token": "<mask>", "split_special_tokens": False},
        {"additional_special_tokens": ["<x>"]},
        {"split_special_tokens": True},
    ):
        config.write_text(saved)
        update(config, **settings)
        assert_matches(tmp_path)


@pytest.mark.parametrize("kind", ["Bert", "Roberta"])
def test_the_files_of_older_releases(tmp_path, kind):
    size = save(tmp_path, kind)
    update(tmp_path / "added_tokens.json", riverbank=size)
    assert_matches(tmp_path)
    mask = {"content": "<X>", "lstrip": True}
    update(tmp_path / "special_tokens_map.json", mask_token=mask, unk_token="<unk>", additional_special_tokens=["<x>"])
    assert_matches(tmp_path)


def test_the_model_type_gives_the_class(tmp_path):
    save(tmp_path, "Bert")
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": true, "cls_token": "<s>"}')
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    assert_matches(tmp_path)


def test_sentence_transformers_sets_the_case_and_the_length(tmp_path):
    save(tmp_path, "Bert")
    assert importers.load_tokenizer(tmp_path).model_max_length is None
    update(tmp_path / "tokenizer_config.json", model_max_length=512)
    cased = importers.load_tokenizer(tmp_path)
    update(tmp_path / "sentence_bert_config.json", do_lower_case=True, max_seq_length=75)
    (tmp_path / "modules.json").write_text("[]")
    lowered = importers.load_tokenizer(tmp_path)
    assert (cased.model_max_length, lowered.model_max_length) == (512, 75)
    assert lowered.encode("The River").ids == cased.encode("the river").ids != cased.encode("The River").ids


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-cased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_published_tokenizers(name):
    assert_matches(name, [*TEXTS, *sample_texts()])
