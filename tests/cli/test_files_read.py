"""No command replaces a file that it reads, and what is wrong with those files is said before any compile."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image
from report_fakes import plain_report
from tiny_files import LFS_POINTER, WIDTH, save_encoder, save_scaling, save_tokenizer

import palmtop
from palmtop import importers
from palmtop.cli import main
from palmtop.commands.protected_files import ProtectedFiles
from palmtop.commands.saving import run_and_save
from palmtop.importers.photographs import open_photograph
from palmtop.profiling.executors.local import LocalExecutor
from palmtop.profiling.request import make_request


@pytest.fixture(autouse=True)
def _among_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(LocalExecutor, "compile", lambda *arguments: pytest.fail("It began to compile."))
    save_tokenizer(save_encoder("text", sharded=True))
    save_scaling("net/model.onnx", external=True)
    Path("net/preprocessor_config.json").write_text("{}")
    Path("photos/cats").mkdir(parents=True)
    Image.new("RGB", (8, 8)).save("photos/cats/a.png")
    Path("tuned.json").write_text(json.dumps({"settings": {"model": "net", "backend": "cpu", "threads": 3}}))
    Path("link.json").symlink_to("text/config.json")
    os.link("text/tokenizer.json", "hard.json")


def refusal(line):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == 1
    return result.stderr


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "profile -m text -o text/config.json",
        "profile -m text -o text/model.safetensors.index.json",
        "profile -m text -o text/shard.safetensors -f trace",
        "profile -m ~/text -o net/../text/tokenizer.json",
        "profile -m text -o ~/link.json",
        "inspect -m text -o hard.json",
        "inspect -m net/model.onnx -o net/weights.data -f csv",
        "tune -m net -o net/preprocessor_config.json",
        "tune -m net --inputs photos -o photos/cats/a.png -f html",
        "tune --config tuned.json",
        "profile --config tuned.json -o net/model.onnx -f json",
        "compare model=net model=text -o text/config.json",
        "compare threads=1 config=tuned.json -m net -o tuned.json",
        "compare threads=1 threads=2 --config tuned.json -o tuned.json",
    ],
)
def test_a_report_never_replaces_what_is_read(line):
    before = contents()
    assert "Cannot write the report" in refusal(line)
    assert contents() == before


def test_a_model_in_the_hubs_cache_is_kept_and_followed(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = Path("hub/models--me--net")
    snapshot = save_scaling(repository / "snapshots" / ("a" * 40) / "onnx/model.onnx").parent.parent
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    assert "part of the model" in refusal(f"profile -m me/net -o {snapshot}/onnx/model.onnx -f json")
    assert [palmtop.compile("me/net").from_cache for _ in range(2)] == [False, True]
    save_encoder(snapshot)
    assert "last_hidden_state" in palmtop.compile("me/net").output_names
    save_scaling("me/net/model.onnx")
    assert palmtop.compile("me/net").output_names == ("y",)


def test_the_modules_of_a_sentence_encoder_are_part_of_it():
    assert palmtop.compile("text").output_names == ("last_hidden_state",)
    kinds = {"": "Transformer", "1_Pooling": "Pooling"}
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds.items()]
    Path("text/modules.json").write_text(json.dumps(modules))
    Path("text/1_Pooling").mkdir()
    Path("text/1_Pooling/config.json").write_text("{}")
    assert "sentence_embedding" in palmtop.compile("text").output_names
    for name in ("modules.json", "1_Pooling/config.json"):
        assert "part of the model" in refusal(f"profile -m text -o text/{name}")


def test_the_files_of_a_model_that_only_another_engine_runs_are_kept_too():
    model = onnx.load("net/model.onnx", load_external_data=False)
    model.opset_import[0].version = 9
    onnx.save(model, "net/model.onnx")
    assert "part of the model" in refusal("profile -m net -b onnxruntime -o net/weights.data -f json")


@pytest.mark.parametrize("name", ["run.json", "run.html"])
def test_reports_may_be_kept_in_the_models_folder(name):
    for _ in range(2):
        run_and_save(lambda: plain_report([1]), "profile", f"text/{name}", None, ProtectedFiles(make_request("text")))
    assert Path("text", name).exists()


@pytest.mark.parametrize("source", ["-m out/a_model.onnx", "-m out", "-m text --inputs out/README.md"])
def test_an_export_never_deletes_what_it_reads(source):
    palmtop.export("net", target="onnx", output="out", name="a", no_check=True)
    before = contents()
    assert "would replace the earlier export" in refusal(f"export {source} --target linux-x64 -o out")
    assert contents() == before


@pytest.mark.parametrize(("target", "backend"), [("web", "wasm"), ("onnx", "onnxruntime")])
def test_an_export_drops_a_tuned_backend_that_the_target_lacks(target, backend):
    said = []
    record = palmtop.export(config="tuned.json", target=target, output="out", no_check=True, progress=said.append)
    assert (record.backend, record.threads) == (backend, None)
    assert "leaves out the config's -b cpu --threads 3." in said[0]
    assert "-b cpu" in refusal(f"export --config tuned.json -b cpu --target {target} -o other")


@pytest.mark.parametrize("command", ["profile -m net", "tune -m net -o t.json", "compare threads=1 threads=2 -m net"])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--inputs photos", "holds photographs"),
        ("--inputs name.npz", "no input called 'z'"),
        ("--inputs shape.npz", "the model takes x"),
        ("--shape z=1x2", "z"),
    ],
)
def test_wrong_inputs_are_refused_before_compiling(command, flags, message):
    np.savez("name.npz", z=np.ones((1, WIDTH)))
    np.savez("shape.npz", x=np.ones((1, 3)))
    assert message in refusal(f"{command} {flags}")


def test_the_second_side_is_checked_before_the_first_is_compiled():
    assert "holds photographs" in refusal("compare threads=1 inputs=photos -m net")
    assert "no file or folder" in refusal("compare model=net model=gone.onnx")


@pytest.mark.parametrize("flags", ["", "-b litert"])
def test_inspect_does_not_advise_a_backend_for_a_litert_file(flags):
    Path("a.tflite").write_bytes(b"\0\0\0\0TFL3")
    message = refusal(f"inspect -m a.tflite {flags}")
    assert "inspect cannot read" in message and "--backend" not in message


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("net/weights.data", lambda: palmtop.compile("net")),
        ("net/weights.data", lambda: palmtop.compile("net", backend="onnxruntime")),
        ("text/shard.safetensors", lambda: palmtop.compile("text")),
        ("text/tokenizer.json", lambda: importers.load_tokenizer("text")),
        ("a.tflite", lambda: palmtop.compile("a.tflite", backend="litert")),
        ("texts.txt", lambda: palmtop.profile("text", inputs="texts.txt")),
        ("arrays.npz", lambda: palmtop.profile("net", inputs="arrays.npz")),
        ("a.png", lambda: open_photograph(Path("a.png"))),
        ("tuned.json", lambda: palmtop.compile(config="tuned.json")),
    ],
)
def test_a_git_lfs_pointer_is_named(name, read):
    Path(name).write_text(LFS_POINTER)
    with pytest.raises(palmtop.PalmtopError, match="git lfs pull"):
        read()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("line", ["--version", "--help", "profile --help"])
def test_help_on_a_full_disk_is_a_message(line):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "palmtop", *line.split()]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (result.returncode, result.stderr) == (
        1,
        "Error: Cannot write to standard output: No space left on device.\n",
    )
