"""CSV, TSV, JSON and JSON Lines in `--inputs`."""

import json

import pytest

import palmtop
from palmtop.errors import InputError, PalmtopError
from palmtop.inputs.dataset import Dataset

TEXTS = ["Hello, world", 'a "b"']
FIRST, SECOND = map(json.dumps, TEXTS)
ROWS = '1,"Hello, world",0\r\n2,"a ""b""",1\r\n'


def read(folder, source, content):
    (folder / source.partition(":")[0]).write_bytes(content.encode())
    return Dataset(f"{folder}/{source}").texts


@pytest.mark.parametrize(
    ("source", "content"),
    [
        ("q.csv", f"\ufeffid,text,label\r\n{ROWS}"),
        ("q.CSV", f"Queries,,\n\nid, Text ,label\n{ROWS},,\n"),
        ("q.csv", 'id;query\n1;Hello, world\n2;"a ""b"""'),
        ("q.csv", 'text\n"Hello, world"\n"a ""b"""'),
        ("q.csv:body", f"id,body,text\n{ROWS}"),
        ("q.csv:2", ROWS),
        ("q.csv:body", f"Details,,Values\nid,body,label\n{ROWS}"),
        ("q.tsv", 'sentence\tlabel\nHello, world\t"so" good\na "b"\t1\n'),
        ("q.json", json.dumps(TEXTS, indent=1)),
        ("q.json", json.dumps({"data": [{"id": "x", "text": text} for text in TEXTS]})),
        ("q.json", json.dumps({"id": {"0": "x", "1": "y"}, "text": dict(enumerate(TEXTS))})),
        ("q.json:2", json.dumps([["x", text] for text in TEXTS])),
        ("q.jsonl", f'{{"id": 1, "body": {FIRST}}}\n\n{{"id": 2, "body": {SECOND}}}\n{{"body": null}}'),
        ("q.jsonl:a.b", f'{{"a": {{"b": {FIRST}}}, "text": "x"}}\n{{"a": {{"b": {SECOND}}}}}'),
        ("stdin", f'{{"text": {FIRST}}}\n{{"text": {SECOND}}}'),
    ],
)
def test_the_texts_are_found(tmp_path, source, content):
    assert read(tmp_path, source, content) == TEXTS


@pytest.mark.parametrize(
    ("source", "content", "message"),
    [
        ("q.csv", f"id,query,text\n{ROWS}", r"which column.*'id', 'query', 'text'.*--inputs .*q\.csv:NAME"),
        ("q.csv", ROWS, r"no header.*q\.csv:1"),
        ("q.csv:body", f"id,text,label\n{ROWS}", "no one column 'body'"),
        ("q.csv", "text,label\nHello, world,0\n", "Line 2 .* has 3 columns"),
        ("q.csv", 'text\n"Hello\n', "not valid CSV"),
        ("q.csv", "text\n", "empty"),
        ("q.jsonl", '{"title": "a", "body": "b"}', r"which key.*'title', 'body'.*q\.jsonl:NAME"),
        ("q.jsonl", '{"text": "a"}\n{"text": ', "line 2"),
        ("q.json", '["\\ud800"]', "not valid JSON"),
        ("q.json", "[[101, 102]]", "holds no texts"),
    ],
)
def test_a_file_that_is_unclear_says_what_to_do(tmp_path, source, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, source, content)


def test_plain_text_and_real_paths_are_taken_as_they_are(tmp_path):
    assert read(tmp_path, "q.txt", '{"text": "a"}') == ['{"text": "a"}']
    (tmp_path / "q.csv:text").write_text("a, b")
    assert Dataset(tmp_path / "q.csv:text").texts == ["a, b"]


@pytest.mark.slow
@pytest.mark.models
def test_a_column_lasts_in_tuned_settings_and_its_file_is_not_replaced(tmp_path, monkeypatch):
    from checkpoints import save_checkpoint

    monkeypatch.chdir(tmp_path)
    save_checkpoint(tmp_path / "bert", layers=1)
    (tmp_path / "bert/vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nhello\n")
    (tmp_path / "q.csv").write_text(f"id,body,label\n{ROWS}")
    with pytest.raises(PalmtopError, match="the inputs"):
        palmtop.profile("bert", inputs="q.csv:body", output="q.csv")
    tuning = palmtop.tune("bert", inputs="q.csv:body", backend="cpu", precision="fp32", threads=1)
    assert tuning.settings.inputs == f"{tmp_path}/q.csv:body"
