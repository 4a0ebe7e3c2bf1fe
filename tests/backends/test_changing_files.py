"""A cached run gives what an empty cache would, and a model that changes under the compiler is an error."""

import os

import numpy as np
import pytest
from tiny_files import WIDTH, save_encoder, save_scaling, save_tokenizer

import palmtop
from palmtop import importers
from palmtop.accuracy.auto.mix import PrecisionMix
from palmtop.backends.precisions import Choice


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(model, **flags):
    with palmtop.compile(model, threads=1, **flags) as compiled:
        return compiled.run({"x": np.ones((1, WIDTH), np.float32)})["y"][0, 0], compiled.from_cache


@pytest.mark.parametrize("backend", ["cpu", "onnxruntime"])
@pytest.mark.parametrize(("old", "new"), [("onnx/model.onnx", "model.onnx"), ("other.onnx", "onnx/model.onnx")])
def test_a_preferred_onnx_file_appears(old, new, backend):
    save_scaling(f"m/{old}", 2)
    assert run("m", backend=backend) == (2, False)
    save_scaling(f"m/{new}", 3)
    assert run("m", backend=backend) == (3, False)


def test_a_second_onnx_file_makes_the_folder_ambiguous():
    save_scaling("m/a.onnx")
    run("m")
    save_scaling("m/onnx/b.ONNX")
    with pytest.raises(palmtop.ModelError, match="several ONNX models"):
        run("m")


@pytest.mark.parametrize("sharded", [False, True])
def test_a_checkpoint_appears_beside_onnx(sharded):
    save_scaling("m/model.onnx")
    run("m")
    save_encoder("m", sharded=sharded)
    assert "last_hidden_state" in palmtop.compile("m").output_names


@pytest.mark.parametrize("name", ["model.onnx", "other.onnx"])
def test_an_unrelated_file_leaves_the_entry_valid(name, tmp_path):
    save_scaling(f"m/{name}", 2)
    run("m")
    (tmp_path / "m/report.json").write_text("{}")
    assert run("m") == (2, True)


def test_a_link_is_pointed_elsewhere(tmp_path):
    for factor in (2, 3):
        save_scaling(f"v{factor}/model.onnx", factor)
    for factor in (2, 3):
        (tmp_path / "latest").unlink(missing_ok=True)
        (tmp_path / "latest").symlink_to(f"v{factor}")
        assert run("latest") == (factor, False)


def test_a_file_that_the_search_looked_for_appears(monkeypatch):
    def choose_precisions(*arguments):
        importers.load_tokenizer("m")
        return PrecisionMix(Choice({}), {})

    def is_cached():
        return run("m", precision="auto")[1]

    monkeypatch.setattr("palmtop.accuracy.auto.choice.choose_precisions", choose_precisions)
    save_scaling("m/model.onnx")
    assert [is_cached(), is_cached()] == [False, True]
    save_tokenizer("m")
    assert not is_cached()


def rewrite(path):
    path.write_bytes(path.read_bytes()[::-1])


@pytest.mark.parametrize("change", [os.unlink, rewrite, lambda path: os.truncate(path, 100)])
@pytest.mark.parametrize(
    ("save", "name"),
    [
        (lambda: save_scaling("m/model.onnx"), "model.onnx"),
        (lambda: save_scaling("m/model.onnx", external=True), "weights.data"),
        (lambda: save_encoder("m"), "model.safetensors"),
    ],
)
def test_weights_that_change_during_a_compile_are_an_error(save, name, change, tmp_path):
    save()
    with pytest.raises(palmtop.ModelError, match=f"{name} changed while"):
        palmtop.compile("m", progress=lambda stage: stage == "Generating kernels" and change(tmp_path / "m" / name))


def test_weights_that_were_read_outlive_their_file():
    path = save_scaling("model.onnx", width=1024)
    (weights,) = (node.load() for node in importers.load(path).graph.nodes if node.is_constant and node.rank == 2)
    os.truncate(path, 0)
    assert weights.sum() == 1024
