"""`palmtop profile` and `palmtop.profile` from end to end, on tiny models."""

import json
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import psutil
import pytest
from checkpoints import save_checkpoint
from click.testing import CliRunner
from profiling_fakes import linear_model
from tokenizers import Tokenizer, models, pre_tokenizers

import palmtop
from palmtop import hardware
from palmtop.cli import main
from palmtop.inputs.samples import sample_texts
from palmtop.inputs.sizes import Interface
from palmtop.profiling.executors.session import workload_of
from palmtop.profiling.request import make_request

COMMAND = [sys.executable, "-m", "palmtop"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "[red] linear.onnx"
    onnx.save(linear_model(), path)
    return str(path)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(main, ["profile", "--no-advice", *arguments], catch_exceptions=False)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "palmtop", "profile", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "--seq-length" in result.stdout and "click" in imported and "x>=" not in result.stdout
    assert not imported & {"numpy", "pydantic", "rich", "onnx", "llvmlite", "huggingface_hub"}


def test_the_command_prints_a_summary_and_saves_a_report(model, tmp_path):
    result = run("-m", model, "-p", "ios", "-i", "7", "--warmup", "2", "--batch-size", "3", "--threads", "1")
    first = result.stdout.splitlines()[0]
    assert result.exit_code == 0 and "Timing 7 runs" in result.stderr and "Timing" not in result.stdout
    assert first.startswith(model) and f"on this machine ({hardware.host().name})" in first and "iOS" in first

    report = json.loads((tmp_path / "profiling_report.json").read_text())
    expected = {
        "model_name": model,
        "platform": "ios",
        "backend": "cpu",
        "precision": "fp32",
        "threads": 1,
        "batch_size": 3,
        "sequence_length": None,
        "num_iterations": 7,
        "warmup_iterations": 2,
        "profiling_mode": "performance",
    }
    assert {name: report["config"][name] for name in expected} == expected
    assert (report["schema_version"], report["total_operations"], len(report["latencies_ms"])) == (1, 7, 7)
    assert 0 < report["min_latency_ms"] <= report["p95_latency_ms"] <= report["max_latency_ms"]
    assert report["throughput_ops_per_sec"] == pytest.approx(1000 / report["avg_latency_ms"])
    assert 0 < report["peak_memory_mb"] < report["memory"]["budget_mb"] == 1024
    assert report["startup"]["from_cache"] and report["cpu_usage_percent"] > 0
    assert (report["agreement"], report["recommendations"]) == (None, [])


def test_an_ascii_terminal_gets_its_summary(model):
    result = CliRunner(charset="ascii").invoke(
        main, ["profile", "-m", model, "-i", "2", "--no-advice"], catch_exceptions=False
    )
    assert result.exit_code == 0 and "median" in result.stdout


def test_a_proto_with_generated_inputs_passes_nothing_and_writes_nothing(tmp_path):
    report = palmtop.profile(linear_model(), precision="int8", iterations=2, advice_seconds=0)
    assert (report.config.model_name, report.config.precision, report.config.inputs) == ("linear", "int8", "generated")
    assert 0.99 < report.agreement.worst < 1 and not report.agreement.passes_gate
    assert not list(tmp_path.iterdir())


def test_generated_ids_stay_inside_the_tables_that_the_graph_has():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18]> g (int64[1, 99] words, int64[1, 99] kinds, int64[1, 99] mask) => (y)
        <float[7] many = {1, 2, 3, 4, 5, 6, 7}, float[2] few = {1, 2}> {
            a = Gather(many, words) b = Gather(few, kinds) c = Cast<to = 1>(mask) y = Sum(a, b, c)
        }
    """)
    with palmtop.compile(model) as compiled:
        (feed,) = workload_of(make_request(model), Interface.of(compiled.signature)).timed
    assert [set(array.flat) for array in feed.values()] == [set(range(7)), {0, 1}, {1}]


def test_agreement_on_given_inputs_is_that_of_the_compiled_model(model):
    inputs = [{"x": row} for row in np.random.default_rng(1).normal(size=(30, 1, 64)).astype(np.float32)]
    agreement = palmtop.profile(model, precision="int8", inputs=inputs, iterations=2, advice_seconds=0).agreement
    weight = onnx.numpy_helper.to_array(linear_model().graph.initializer[0])
    with palmtop.compile(model, precision="int8") as compiled:
        pairs = [(compiled.run(feed)["y"], feed["x"] @ weight) for feed in inputs]
    expected = [1 - np.mean((y - exact) ** 2) / (2 * exact.var()) for y, exact in pairs]
    assert agreement.outputs["y"].per_input == pytest.approx(expected, abs=1e-6)
    assert agreement.passes_gate


@pytest.mark.models
def test_a_checkpoint_is_timed_and_checked_on_text(tmp_path):
    save_checkpoint(tmp_path, "bert", "ForSequenceClassification")
    letters = {letter: index for index, letter in enumerate("?abcdefghijklmnopqrstuvwxyz")}
    tokenizer = Tokenizer(models.BPE(letters, [], unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    report = palmtop.profile(tmp_path, precision="int8", iterations=2, advice_seconds=0)
    assert (report.config.inputs, report.config.sequence_length) == ("built-in texts", 40)
    assert report.agreement.real_inputs and report.agreement.num_inputs == len(sample_texts())
    assert report.agreement.outputs["logits"].top_class_changes is not None

    (tmp_path / "texts.txt").write_text("one\nthree\n")
    config = palmtop.profile(tmp_path, inputs="texts.txt", iterations=2, advice_seconds=0).config
    assert [shapes["input_ids"] for shapes in config.input_shapes] == [(1, 5), (1, 3)]
    with pytest.raises(palmtop.SettingsError, match="at most 40"):
        palmtop.profile(tmp_path, seq_length=41)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("-m missing.onnx", 1, "missing.onnx"),
        ("-p ios -b nnapi", 1, "does not exist on ios"),
        ("-p android -b coreml", 1, "does not exist on android"),
        ("-b nnapi", 1, "NNAPI runs only on Android"),
        ("-b vulkan --accelerator absent", 1, "adapter"),
        ("--accelerator npu", 1, "takes no --accelerator"),
        ("--fps 60", 1, "Add --mode realtime"),
        ("--duration nan", 1, "above 0"),
        ("--config missing.json", 1, "Cannot read missing.json"),
        ("--device local --device local", 1, "each --device once"),
        ("--seq-length 8", 1, "cannot apply"),
        ("--inputs missing.txt", 1, "Cannot read missing.txt"),
        ("--inputs x.npy", 1, "numpy.savez"),
        ("--inputs=", 1, "is empty"),
        ("-o reports/", 1, "it is a folder"),
        ("-m https://huggingface.co/owner/model", 1, "web address"),
        ("--batch-size 99999999999999999999", 1, "must be at most"),
        ("--batch-size 999999999999", 1, "do not fit in memory"),
        ("-i 0", 2, "--iterations"),
        ("--precision int7", 2, "int8"),
        ("-p windows", 2, "generic"),
        ("--shape 1x64", 2, "image=1x3x224x224"),
    ],
)
def test_errors_are_short_and_leave_no_report(model, tmp_path, arguments, status, message):
    result = run("-m", model, *arguments.split())
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr.partition("Error: ")[2]
    assert not list(tmp_path.iterdir())


def test_windows_is_pointed_to_wsl(monkeypatch):
    monkeypatch.setattr("palmtop.cli.sys", SimpleNamespace(platform="win32"))
    assert "WSL" in run().stderr


def test_an_unwritable_output_is_refused_before_the_model_is_looked_at():
    result = run("-m", "missing.onnx", "-o", "missing/report.json")
    assert result.exit_code == 1 and result.stderr.startswith("Error: Cannot write the report")


def test_wrong_inputs_are_named(model):
    with pytest.raises(palmtop.InputError, match="x"):
        palmtop.profile(model, inputs=[{"wrong": np.zeros((1, 64))}])


def test_ctrl_c_keeps_what_was_measured_and_leaves_no_process(model, tmp_path):
    with subprocess.Popen(
        [*COMMAND, "profile", "-m", model, "-i", "10000000", "--threads", "1"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        next(line for line in process.stderr if line.startswith("Timed "))
        (child,) = psutil.Process(process.pid).children()
        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130 and not child.is_running()
    report = palmtop.Report.model_validate_json((tmp_path / "profiling_report.json").read_bytes())
    assert report.interrupted and 0 < report.total_operations == len(report.latencies_ms) < 10000000


@pytest.mark.parametrize("output", ["-", "/dev/stdout"])
def test_a_report_on_stdout_is_json_alone(model, tmp_path, output):
    result = run("-m", model, "-i", "2", "-o", output)
    assert json.loads(result.stdout)["total_operations"] == 2 and "median" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("flag", "role"), [("--inputs", "the inputs"), ("-m", "the model")])
def test_the_report_never_replaces_what_is_read(tmp_path, flag, role):
    (tmp_path / "precious").write_text("kept")
    assert f"it holds {role}" in run("-m", "missing.onnx", flag, "precious", "-o", "./precious").stderr
    assert (tmp_path / "precious").read_text() == "kept"


def test_names_with_a_tilde_or_bytes_that_are_not_utf8(model, tmp_path, monkeypatch):
    monkeypatch.setenv("PALMTOP_CACHE_DIR", "~no such user")
    np.savez(inputs := os.fsdecode(b"~caf\xe9.npz"), x=np.ones((1, 64)))
    assert run("-m", model, "-i", "2", "--inputs", inputs, "-o", "~$run.json").exit_code == 0
    assert json.loads((tmp_path / "~$run.json").read_bytes())["config"]["inputs"] == "~caf\ufffd.npz"


@pytest.mark.parametrize("piped", [True, False])
def test_auto_reads_standard_input_once(model, tmp_path, piped):
    (texts := tmp_path / "texts.txt").write_text("tea\n")
    command = [*COMMAND, "profile", "-m", model, "--precision", "auto", "--inputs", "/dev/stdin"]
    with texts.open() as file:
        source = {"input": "tea\n"} if piped else {"stdin": file}
        result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False, **source)
    assert "/dev/stdin holds texts" in result.stderr


def test_figures_that_include_compiling_say_so(model, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PALMTOP_CACHE_DIR", str(tmp_path / "file" / "cache"))
    (advice,) = palmtop.profile(model, iterations=2, advice_seconds=0, platform="ios").recommendations
    assert "include compiling" in advice
