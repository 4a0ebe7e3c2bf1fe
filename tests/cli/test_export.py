"""`palmtop export` and `palmtop.export` from end to end, on a tiny model."""

import json
import shutil

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from profiling_fakes import linear_model

import palmtop
from palmtop.accuracy.auto import choice, search
from palmtop.cli import main
from palmtop.exporting import local, toolchain
from palmtop.exporting.targets import native
from palmtop.reports.reading import read_report

pytestmark = pytest.mark.slow

WIDTH = 256


@pytest.fixture(autouse=True)
def _beside_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(linear_model(width=WIDTH), "model.onnx")


@pytest.fixture
def feeds():
    return [{"x": row} for row in np.random.default_rng(0).standard_normal((32, 1, WIDTH), np.float32)]


def run(*arguments):
    return CliRunner().invoke(main, ["export", "-m", "model.onnx", "-o", "out", *arguments], catch_exceptions=False)


def test_the_command_exports_checks_and_leaves_a_manifest(tmp_path):
    result = run("--target", "linux-x64")
    assert result.exit_code == 0 and result.stdout.startswith("Exported model.onnx for linux-x64 to out")
    record = read_report("out/palmtop-export.json")
    assert record.check.ran_on == "this machine" and record.check.difference < 1e-5
    assert (record.threads, record.agreement) == (None, None)
    assert {*record.files, "palmtop-export.json"} == {path.name for path in (tmp_path / "out").iterdir()}
    assert {"libmodel.so", "model.h", "model.weights"} < set(record.files)


def test_a_lower_precision_reports_its_agreement_and_saved_settings_count(tmp_path, feeds):
    (tmp_path / "tuned.json").write_text(json.dumps({"settings": {"precision": "int8", "threads": 3}}))
    record = palmtop.export("model.onnx", target="linux-arm64", output="out", config="tuned.json", inputs=feeds)
    assert (record.precision, record.threads, record.check.ran_on) == ("int8", 3, "qemu")
    assert record.agreement_is_of_export and 0.999 < record.agreement.mean < 1 and record.agreement.num_inputs == 32


@pytest.mark.parametrize(("platform", "given", "threads"), [(None, None, None), (None, 2, 2), ("android", None, 16)])
def test_threads_tuned_on_a_desktop_stay_out_of_a_phone(tmp_path, platform, given, threads):
    machine, said = {"platform": platform, "architecture": "aarch64"}, []
    (tmp_path / "tuned.json").write_text(json.dumps({"settings": {"threads": 16}, "measured_on": machine}))
    flags = {"config": "tuned.json", "threads": given, "no_check": True, "progress": said.append}
    assert palmtop.export("model.onnx", target="android", output="out", **flags).threads == threads
    assert ("another kind of device" in said[0]) == (threads is None)


def test_auto_for_a_phone_is_gated_here_and_not_timed_here(feeds, monkeypatch):
    monkeypatch.delattr(search, "speedup")
    record = palmtop.export("model.onnx", target="ios", output="out", preset="performance", inputs=feeds)
    assert set(record.choice.layers.values()) == {"int8"} and record.agreement.passes_gate
    assert not record.agreement_is_of_export and "only an iPhone" in record.why_unchecked


def test_the_mix_that_was_timed_here_is_the_one_that_ships(feeds, monkeypatch):
    monkeypatch.setattr(search, "speedup", lambda *models: 2)
    with palmtop.compile("model.onnx", precision="auto", inputs=feeds) as timed:
        monkeypatch.delattr(choice, "search")
        record = palmtop.export("model.onnx", target="linux-x64", output="out", precision="auto", inputs=feeds)
        assert record.choice.layers == timed.choice.layers and not record.choice.reason
        assert record.agreement.mean == pytest.approx(timed.choice.mean, abs=1e-7)


def test_it_says_when_it_cannot_run_the_export(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda program: None)
    assert "not run, because this machine cannot run aarch64 code without" in run("--target", "android").stdout


def test_an_export_that_gives_wrong_answers_is_not_written(tmp_path, monkeypatch):
    def run_wrongly(library, feeds):
        outputs, details = local.run_here(library, feeds)
        return local.RunResult([{name: array[..., ::-1] for name, array in x.items()} for x in outputs], details)

    monkeypatch.setattr(native, "run_here", run_wrongly)
    result = run("--target", "linux-x64")
    assert result.exit_code == 1 and "nothing was written" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--target", "windows"], 2, "'windows' is not one of"),
        (["--target", "linux-x64", "-b", "nnapi"], 1, "--target linux-x64 cannot use -b nnapi. Use: cpu"),
        (["--target", "ios", "-b", "nnapi"], 1, "nnapi"),
        (["--target", "android", "-o", "."], 1, "it is not empty"),
    ],
)
def test_refusals(arguments, status, message):
    result = run(*arguments)
    assert result.exit_code == status and message in result.stderr


def test_a_missing_linker_names_the_extra(monkeypatch):
    monkeypatch.setattr(toolchain, "find_spec", lambda name: None)
    toolchain._zig_folder.cache_clear()
    assert "pip install 'palmtop[export]'" in run("--target", "linux-x64").stderr


@pytest.mark.models
def test_bert_s_android_library_is_small():
    sizes = palmtop.export("bert-base", target="android", output="out", no_check=True).file_bytes
    assert sizes["src/main/jniLibs/arm64-v8a/libbert_base_model.so"] < 500_000


@pytest.mark.parametrize("target", ["linux-x64", "ios", "web", "coreml", "onnx"])
def test_an_export_does_not_tell_where_the_model_was_kept(tmp_path, target):
    (folder := tmp_path / "secret-client").mkdir()
    palmtop.export(shutil.move("model.onnx", folder), target=target, output=folder / "out", no_check=True)
    files = [path for path in (folder / "out").rglob("*") if path.is_file()]
    assert files and [path.name for path in files if b"secret-client" in path.read_bytes()] == []


def test_nor_does_it_for_a_path_from_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert palmtop.export("~/model.onnx", target="onnx", output="out", no_check=True).model_name == "model.onnx"
