"""Reports that users saved must open whole in every later release. Never edit a stored file: add one."""

import json
import subprocess
import sys

import onnx
import pytest
from click.testing import CliRunner
from profiling_fakes import linear_model
from report_fakes import STORED, every_record

import palmtop
from palmtop.cli import main
from palmtop.reports.kinds import render
from palmtop.reports.reading import read_report
from palmtop.reports.terminal import summary

FIRST = STORED / "schema-1.json"
TEXT = FIRST.read_text()


@pytest.mark.parametrize("path", sorted(STORED.iterdir()), ids=lambda path: path.name)
def test_a_stored_report_opens_whole_and_renders(path, tmp_path):
    record = palmtop.report(path, output=tmp_path / "page.html")
    assert record.model_dump(mode="json", exclude_unset=True) == json.loads(path.read_text())
    answer = str(summary(record)).splitlines()[0]
    assert "AMD EPYC" in answer or "2 devices" in answer
    assert "AMD EPYC" in (tmp_path / "page.html").read_text() and len(render(record, "csv").splitlines()) > 2
    if isinstance(record, palmtop.Report):
        events = json.loads(render(record, "trace"))["traceEvents"]
        assert sum(event["name"] == "run" for event in events) == record.total_operations


def test_a_stored_tuning_works_as_a_config(tmp_path, monkeypatch):
    """Its two paths were absolute, and were made relative to store it."""
    monkeypatch.chdir(tmp_path)
    onnx.save(linear_model(), "linear.onnx")
    with palmtop.compile(config=STORED / "schema-1-tuned.json") as model:
        assert (model.settings[:3], model.output_names) == (("cpu", "int8", 1), ("y",))


def test_stored_profiles_can_be_compared():
    assert "different modes" in str(
        palmtop.compare(*(STORED / f"schema-1-{x}.json" for x in ("advice", "energy"))).notes
    )


def test_every_kind_comes_back_as_it_was_saved(tmp_path):
    for record in every_record("模型").values():
        palmtop.report(record, output=tmp_path / "saved.json")
        assert read_report(tmp_path / "saved.json") == record


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_report_opens_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "saved.json").write_text(TEXT, encoding, newline="\r\n")
    assert read_report(tmp_path / "saved.json") == read_report(FIRST)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ("", "is empty"),
        (TEXT[:1500], "is cut short"),
        (TEXT[: TEXT.index("MiniLM")], "is cut short at line 5"),
        (TEXT.replace('"cpu",', '"cpu"'), "is not valid JSON at line 8"),
        (b"\x08\x08\x12\xff\xfe", "is not JSON"),
        ("<!doctype html>", "is a page, not JSON"),
        ('{"traceEvents": []}', "is a trace"),
        ("[1]", "no schema_version"),
        ('{"a":' * 100_000, "is not JSON"),
        ('{"schema_version": 2}', "schema version 2.*Upgrade"),
        ('{"schema_version": 1, "kind": ["x"]}', "does not know"),
        (TEXT.replace('"threads": 2,', ""), "config.threads is missing"),
        (TEXT.replace("4.327096999683515", '"fast"'), "avg_latency_ms is wrong"),
        (TEXT.replace("4.327096999683515", "NaN"), "NaN"),
    ],
    ids=range(15),
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(palmtop.InputError, match=f"bad.json.*{cause}"):
        read_report(tmp_path / "bad.json")


def invoke(*arguments):
    return CliRunner().invoke(main, ["report", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.HTML", "<!doctype"),
        ("a.csv", '\ufeff"row"'),
        ("a.trace", '{"traceEvents"'),
        ("a.trace.json", '{"traceEvents"'),
    ],
)
def test_the_format_follows_the_suffix(tmp_path, name, start):
    assert "takes 4.33 ms" in invoke(FIRST, "-o", tmp_path / name).stdout
    assert (tmp_path / name).read_text().startswith(start)


def test_a_format_without_a_file_goes_to_stdout_and_so_does_the_schema():
    result = invoke(FIRST, "-f", "trace")
    assert json.loads(result.stdout)["traceEvents"] and "takes 4.33 ms" in result.stderr
    assert "Report" in json.loads(invoke("--schema").stdout)["$defs"]
    assert invoke().exit_code == 2


def test_the_saved_report_is_never_replaced(tmp_path):
    (saved := tmp_path / "saved.json").write_text(TEXT)
    assert "it holds the saved report" in invoke(saved, "-o", saved, "-f", "html").stderr
    assert saved.read_text() == TEXT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("redirection", "complaint"),
    [
        (">/dev/full", "Error: Cannot write to standard output: No space left on device.\n"),
        (">&-", ""),
        ("| true", ""),
    ],
)
def test_a_full_or_closed_stdout_gives_no_traceback(redirection, complaint):
    command = ["sh", "-c", f'"$0" -m palmtop report "$1" {redirection}', sys.executable, FIRST]
    assert subprocess.run(command, capture_output=True, text=True).stderr == complaint
