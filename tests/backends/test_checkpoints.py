"""Real checkpoints against transformers and ONNX Runtime."""

import numpy as np
import pytest
from checkpoints import reference_outputs
from onnx_exports import export, run_onnxruntime

import palmtop
from palmtop.backends.cpu import host_isa
from palmtop.profiling.agreement import measure_agreement
from palmtop.profiling.samples import sample_texts

pytestmark = pytest.mark.models

BERT, MINILM = "google-bert/bert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"
ROBERTA, DISTILBERT = "FacebookAI/roberta-base", "distilbert/distilbert-base-uncased"


def encoder_for(name):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return lambda texts, length=512: dict(
        tokenizer(texts, padding=True, truncation=True, max_length=length, return_tensors="np")
    )


@pytest.mark.parametrize(
    ("name", "head", "dynamo"),
    [
        (BERT, "", False),
        (MINILM, "", True),
        (ROBERTA, "", False),
        ("distilbert/distilbert-base-cased-distilled-squad", "ForQuestionAnswering", False),
        ("dslim/bert-base-NER", "ForTokenClassification", False),
    ],
)
def test_fp32_matches_transformers_and_onnxruntime(name, head, dynamo, tmp_path, monkeypatch):
    import transformers

    theirs = getattr(transformers, f"AutoModel{head}").from_pretrained(name).eval()
    file, encode = export(theirs, tmp_path / "model.onnx", dynamo=dynamo), encoder_for(name)
    texts = sorted(sample_texts(), key=len)
    batches = [encode(texts[-1:], length) for length in (2, 17, 128, 512)] + [encode(texts[::-14], 75)]
    batches.append({key: array[:, :1] for key, array in batches[0].items()})
    assert [batch["input_ids"].shape[1] for batch in batches] == [2, 17, 128, 512, 75, 1]
    names = [spec.name for spec in palmtop.compile(file).inputs]
    batches = [{key: batch.get(key, 0 * batch["input_ids"]) for key in names} for batch in batches]
    references = [(reference_outputs(theirs, batch), run_onnxruntime(file, batch)) for batch in batches]

    narrower = ["avx2"] * (host_isa().lanes > 8)
    for source, cap in [(source, cap) for cap in ("", *narrower) for source in (name, file)]:
        monkeypatch.setenv("PALMTOP_ISA", cap)
        with palmtop.compile(source) as model:
            for batch, pair in zip(batches, references, strict=True):
                outputs = model.run({spec.name: batch[spec.name] for spec in model.inputs})
                for reference in pair:
                    assert next(iter(outputs)) == next(iter(reference))
                    for key, output in outputs.items():
                        np.testing.assert_allclose(
                            output, reference[key], rtol=0, atol=1e-3, err_msg=f"{key}, {source}, {cap}"
                        )


@pytest.mark.parametrize("name", [BERT, MINILM, ROBERTA, DISTILBERT])
def test_int8_passes_the_gate(name, monkeypatch):
    encode = encoder_for(name)
    with palmtop.compile(name) as model:
        inputs = [encode([text]) for text in ["", *sample_texts()]]
        inputs = [{spec.name: batch[spec.name] for spec in model.inputs if spec.name in batch} for batch in inputs]
        references = [model.run(batch) for batch in inputs]
    for cap in "", *["avx2"] * (host_isa().lanes > 8):
        monkeypatch.setenv("PALMTOP_ISA", cap)
        with palmtop.compile(name, precision="int8") as model:
            agreement = measure_agreement(inputs, [model.run(batch) for batch in inputs], references, real=True)
        print(f"{name} {model.details}: {agreement.mean:.5f} {agreement.worst:.5f}")
        assert agreement.passes_gate, agreement
