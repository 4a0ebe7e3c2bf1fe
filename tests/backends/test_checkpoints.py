"""Real checkpoints against transformers and ONNX Runtime."""

import numpy as np
import pytest
from checkpoints import reference_outputs
from onnx_exports import export, run_onnxruntime

import palmtop
from palmtop.backends.cpu.host import host_isa
from palmtop.inputs.samples import sample_texts
from palmtop.profiling.agreement import measure_agreement

pytestmark = pytest.mark.models

BERT, MINILM = "google-bert/bert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"
ROBERTA, DISTILBERT = "FacebookAI/roberta-base", "distilbert/distilbert-base-uncased"
E5 = "intfloat/e5-small-v2"


def encoder_for(name):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return lambda texts, length=512: dict(
        tokenizer(texts, padding=True, truncation=True, max_length=length, return_tensors="np")
    )


def caps_for(name):
    """The others have BERT's widths, and so its kernels."""
    return ["", *["avx2"] * (name in (BERT, MINILM) and host_isa().lanes > 8)]


def batches_for(name):
    texts, encode = sorted(sample_texts(), key=len), encoder_for(name)
    batches = [encode(texts[-1:], length) for length in (2, 17, 128, 512)] + [encode(texts[::-14], 75)]
    batches.append({key: array[:, :1] for key, array in batches[0].items()})
    assert [batch["input_ids"].shape[1] for batch in batches] == [2, 17, 128, 512, 75, 1]
    return batches


def assert_matches(source, batches, *references):
    with palmtop.compile(source) as model:
        for batch, *answers in zip(batches, *references, strict=True):
            outputs = model.run({spec.name: batch[spec.name] for spec in model.inputs})
            outputs.pop("sentence_embedding", None)  # transformers has none
            for expected in answers:
                assert next(iter(outputs)) == next(iter(expected))
                for key, output in outputs.items():
                    np.testing.assert_allclose(output, expected[key], rtol=0, atol=1e-3, err_msg=f"{key}, {source}")


@pytest.mark.parametrize(("name", "dynamo"), [(BERT, False), (MINILM, True), (ROBERTA, False)])
def test_fp32_matches_transformers_and_onnxruntime(name, dynamo, tmp_path, monkeypatch):
    import transformers

    theirs = transformers.AutoModel.from_pretrained(name).eval()
    file = export(theirs, tmp_path / "model.onnx", dynamo=dynamo)
    batches = [{"token_type_ids": 0 * batch["input_ids"]} | batch for batch in batches_for(name)]
    references = [reference_outputs(theirs, x) for x in batches], [run_onnxruntime(file, x) for x in batches]
    assert_matches(file, batches, *references)
    for cap in caps_for(name):
        monkeypatch.setenv("PALMTOP_ISA", cap)
        assert_matches(name, batches, *references)


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("distilbert/distilbert-base-cased-distilled-squad", "ForQuestionAnswering"),
        ("dslim/bert-base-NER", "ForTokenClassification"),
    ],
)
def test_a_head_matches_transformers(name, head):
    """`test_onnx_exports` takes the heads through ONNX."""
    import transformers

    theirs = getattr(transformers, f"AutoModel{head}").from_pretrained(name).eval()
    names = [spec.name for spec in palmtop.compile(name).inputs]
    batches = [{key: batch.get(key, 0 * batch["input_ids"]) for key in names} for batch in batches_for(name)]
    assert_matches(name, batches, [reference_outputs(theirs, batch) for batch in batches])


@pytest.mark.parametrize("name", [BERT, MINILM, ROBERTA, DISTILBERT, E5])
def test_int8_passes_the_gate(name, monkeypatch):
    encode = encoder_for(name)
    with palmtop.compile(name) as model:
        inputs = [encode([text]) for text in ["", *sample_texts()]]
        inputs = [{spec.name: batch[spec.name] for spec in model.inputs if spec.name in batch} for batch in inputs]
        references = [model.run(batch) for batch in inputs]
    for cap in caps_for(name):
        monkeypatch.setenv("PALMTOP_ISA", cap)
        with palmtop.compile(name, precision="int8") as model:
            agreement = measure_agreement(inputs, [model.run(batch) for batch in inputs], references, real=True)
        print(f"{name} {model.details}: {agreement.mean:.5f} {agreement.worst:.5f}")
        assert agreement.passes_gate, agreement


def short_texts(count):
    """Runs of one to three words from the built-in texts."""
    words, random = " ".join(sample_texts()).split(), np.random.default_rng(0)
    texts = {}
    while len(texts) < count:
        start = random.integers(len(words) - 3)
        texts[" ".join(words[start : start + random.integers(1, 4)])] = None
    return list(texts)


@pytest.mark.parametrize("name", [BERT, MINILM, ROBERTA, DISTILBERT, E5])
def test_int8_keeps_a_margin_on_very_short_texts(name):
    """There the closing token, whose row is nearly all in two channels, is a large share of the answer."""
    encode = encoder_for(name)
    with palmtop.compile(name) as exact, palmtop.compile(name, precision="int8") as model:
        inputs = [{"input_ids": encode([text])["input_ids"]} for text in short_texts(200)]
        agreement = measure_agreement(inputs, *([each.run(x) for x in inputs] for each in (model, exact)), real=True)
    print(f"{name}: {agreement.mean:.5f} {agreement.worst:.5f}")
    assert agreement.passes_gate, agreement.failures
    assert agreement.mean >= 0.9994 and agreement.worst >= 0.997
