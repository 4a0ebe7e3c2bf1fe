import numpy as np
import pytest
from tflite_files import ROWS, expected, write_tflite

import palmtop
from palmtop import PalmtopError


@pytest.fixture
def path(tmp_path):
    return write_tflite(tmp_path / "model.tflite")


def test_a_file_runs_as_it_is_at_any_length(path):
    with palmtop.compile(path, backend="litert", threads=2) as model:
        assert (model.inputs[0].table_rows, model.details["products"]) == (ROWS, "fp32")
        for shape in (1, 3), (2, 6), (1, 3):
            ids = np.random.default_rng(0).integers(ROWS, size=shape)
            np.testing.assert_allclose(model.run({"ids": ids})["scores"], expected(ids), atol=1e-5)
        with pytest.raises(PalmtopError, match="ids holds 7, but the table has rows 0 to 6"):
            model.run({"ids": [[ROWS]]})
        with pytest.raises(PalmtopError, match="no profiler"):
            model.trace({"ids": [[0]]})


@pytest.mark.slow
def test_the_report_of_a_quantised_file_says_what_it_is(tmp_path):
    report = palmtop.profile(
        write_tflite(tmp_path / "int8.tflite", quantised=True), backend="litert", iterations=3, advice_seconds=0
    )
    assert report.backend_details["products"] == "int8, dynamic"


@pytest.mark.parametrize("backend", ["cpu", "onnxruntime", "openvino"])
def test_another_backend_says_what_the_file_is(path, backend):
    with pytest.raises(PalmtopError, match=r"a LiteRT file.*--backend litert"):
        palmtop.compile(path, backend=backend)


def test_what_it_cannot_do_is_refused(path):
    with pytest.raises(PalmtopError, match=r"only \.tflite files"):
        palmtop.compile("bert-base", backend="litert")
    with pytest.raises(PalmtopError, match="Leave out --precision"):
        palmtop.compile(path, backend="litert", precision="int8")


@pytest.mark.parametrize("kept", [3, 9, 200, 900])
def test_a_file_that_is_cut_short_is_refused(path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(PalmtopError, match=r"again|cannot load"):
        palmtop.compile(path, backend="litert")
