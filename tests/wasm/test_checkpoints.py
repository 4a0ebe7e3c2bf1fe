"""Real checkpoints in a real browser, against the CPU backend, which other tests hold to transformers and timm."""

import numpy as np
import pytest

import palmtop
from palmtop.importers import load_tokenizer
from palmtop.inputs.samples import sample_texts
from palmtop.profiling.agreement import measure_agreement

pytestmark = [pytest.mark.slow, pytest.mark.models]

MINILM, MOBILENET = "sentence-transformers/all-MiniLM-L6-v2", "timm/mobilenetv3_small_100.lamb_in1k"


def encoded(texts):
    tokenizer = load_tokenizer(MINILM)
    return [{"input_ids": np.array([tokenizer.encode(text).ids[:128]])} for text in texts]


@pytest.mark.usefixtures("browser")
@pytest.mark.parametrize("name", [MINILM, MOBILENET])
def test_fp32_matches(name):
    in_browser = palmtop.compile(name, backend="wasm", threads=2, option="instruction_set=relaxed-simd")
    with in_browser as model, palmtop.compile(name, threads=1) as reference:
        image = {model.inputs[0].name: np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
        for inputs in encoded(sample_texts()[::20]) if name == MINILM else [image]:
            for output, expected in zip(model.run(inputs).values(), reference.run(inputs).values(), strict=True):
                np.testing.assert_allclose(output, expected, rtol=0, atol=1e-3)


def test_int8_passes_the_gate(instruction_sets):
    inputs, option = encoded(["", *sample_texts()]), {"instruction_set": instruction_sets[-1]}
    with palmtop.compile(MINILM, threads=1) as reference:
        references = [reference.run(batch) for batch in inputs]
    with palmtop.compile(MINILM, backend="wasm", precision="int8", threads=1, option=option) as model:
        agreement = measure_agreement(inputs, [model.run(batch) for batch in inputs], references, real=True)
    assert agreement.passes_gate, agreement
