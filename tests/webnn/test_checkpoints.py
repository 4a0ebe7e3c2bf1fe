"""Real models in the browser, against the CPU backend's fp32, which is itself checked against transformers."""

import numpy as np
import pytest

import palmtop

pytestmark = [pytest.mark.slow, pytest.mark.models, pytest.mark.usefixtures("page")]

IDS = np.array([[101, 2023, 2003, 1037, 3231, 1997, 1996, 3042, 1012, 102], [101, 7592, 102, *[0] * 7]])
FEEDS = {
    "sentence-transformers/all-MiniLM-L6-v2": {"input_ids": IDS, "attention_mask": (IDS > 0).astype(int)},
    "timm/mobilenetv3_small_100.lamb_in1k": {"pixel_values": np.random.default_rng(0).normal(size=(1, 3, 224, 224))},
}


@pytest.mark.parametrize("name", FEEDS)
def test_a_whole_model_matches_fp32(name):
    with palmtop.compile(name, threads=1) as reference, palmtop.compile(name, backend="webnn") as model:
        expected = reference.run(FEEDS[name])
        for output, array in model.run(FEEDS[name]).items():
            np.testing.assert_allclose(array, expected[output], rtol=1e-4, atol=1e-4, err_msg=output)
