"""`compare --fail-if-different`, and `--metric`."""

import json

import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner

import palmtop
from palmtop.cli import main
from palmtop.profiling.agreement import measure_agreement
from palmtop.profiling.tuning import comparison, sampling

pytestmark = pytest.mark.slow

WEIGHTS = np.random.default_rng(0).normal(size=(64, 32)).astype(np.float32)
CHECKS = """
from pathlib import Path
Path("imported").touch()
def exact(outputs, references):
    return (outputs["y"] == references["y"]).all()
def anything(outputs, references):
    return 1.0
"""


def save(name, weights, output="y"):
    rows, columns = weights.shape
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[batch, {rows}] x) => (float[batch, {columns}] {output}) {{ {output} = MatMul(x, w) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, name)


def run(command):
    return CliRunner().invoke(main, command.split())


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sampling, "SAMPLE_SECONDS", 0)
    monkeypatch.setattr(comparison, "_is_settled", lambda candidate, other, out_of_time: len(candidate.samples) >= 2)
    save("old.onnx", WEIGHTS)
    np.savez("rows.npz", x=np.random.default_rng(1).normal(size=(30, 64)).astype(np.float32))


@pytest.mark.parametrize(
    ("weights", "output", "inputs", "message"),
    [
        (WEIGHTS, "renamed", "", None),
        (WEIGHTS * 1.001, "y", "--inputs rows.npz", None),
        (WEIGHTS * 1.001, "y", "", "only real ones count"),
        (WEIGHTS * np.nan, "y", "", "y is not finite"),
        (WEIGHTS * (np.arange(32) != 5), "y", "--inputs rows.npz", "y[:, 5] has agreement"),
        (WEIGHTS[:, :8], "y", "", "y has shape (1, 8)"),
        (WEIGHTS[:8], "y", "", "does not take the same inputs"),
    ],
)
def test_a_model_that_answers_differently_fails_the_build(weights, output, inputs, message):
    save("new.onnx", weights, output)
    result = run(f"compare model=old.onnx model=new.onnx --fail-if-different {inputs}")
    assert result.exit_code == (message is not None), result.output
    assert message is None or message in " ".join(result.stderr.split())


def test_compare_reports_how_the_outputs_agree_without_being_asked(tmp_path):
    save("new.onnx", WEIGHTS * np.nan)
    result = palmtop.compare({"model": "old.onnx"}, {"model": "new.onnx"}, output="page.html")
    assert not result.failed and not result.agreement.passes_gate and result.differences[0] == "y is not finite"
    assert "y is not finite" in (tmp_path / "page.html").read_text()


def test_a_metric_joins_the_gate(tmp_path):
    (tmp_path / "my_checks.py").write_text(CHECKS)
    command = "compare precision=fp32 precision=int8 -m old.onnx --inputs rows.npz --fail-if-different --metric"
    assert run(f"{command} my_checks:anything").exit_code == 0
    assert "my_checks:exact has mean 0.00000" in run(f"{command} my_checks:exact").stderr
    assert "it holds the metric" in run(f"{command} my_checks:exact -o my_checks.py -f json").stderr


def test_a_function_reaches_the_process_that_searches():
    calls = {"precision": "auto", "inputs": "rows.npz", "iterations": 2, "advice_seconds": 0, "preset": "low-memory"}
    limit = 0.0
    report = palmtop.profile("old.onnx", metric=lambda y, y32: np.abs(y["y"] - y32["y"]).max() <= limit, **calls)
    assert "<lambda> has mean 0.00000" in report.choice.reason and report.startup.from_cache


def test_a_metric_is_never_run_because_a_file_names_it(tmp_path):
    (tmp_path / "other_checks.py").write_text(CHECKS)
    tuned = {"settings": {"model": "old.onnx", "precision": "int8"}, "metric": "other_checks:exact"}
    (tmp_path / "tuned.json").write_text(json.dumps(tuned))
    assert run("profile --config tuned.json -i 2 --no-advice").exit_code == 0
    assert "Give it again with --metric" in run("profile --config tuned.json --precision auto").stderr
    tuned["settings"]["metric"] = "other_checks:exact"
    (tmp_path / "tuned.json").write_text(json.dumps(tuned))
    assert "never run because a file names it" in run("profile --config tuned.json").stderr
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("checks", "MODULE:FUNCTION"),
        ("absent:f", "No module named 'absent'"),
        ("math:pi", "is neither"),
        (lambda outputs: 1, "TypeError"),
        (lambda outputs, references: None, "returned None"),
        (lambda outputs, references: 35.0, "1 at best"),
    ],
)
def test_a_wrong_metric_is_named(metric, message):
    with pytest.raises(palmtop.SettingsError, match=message):
        measure_agreement([{}], [{"y": WEIGHTS}], [{"y": WEIGHTS}], True, metric)
