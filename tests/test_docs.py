"""Runs the manual's examples, a page at a time and in order, and follows its links."""

import argparse
import json
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from functools import cache
from itertools import pairwise
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from example_files import write_example_files
from markdown_it import MarkdownIt

import palmtop
from palmtop.backends import roofline
from palmtop.backends.shaders import search as tile_search
from palmtop.cli import main
from palmtop.commands import bench
from palmtop.importers.onnx.registry import CONVERTERS
from palmtop.inputs import workload
from palmtop.inputs.samples import sample_texts
from palmtop.machines import process
from palmtop.options import ProfileOptions
from palmtop.profiling import profile
from palmtop.profiling.bench.cases import select_cases
from palmtop.profiling.tuning import comparison, sampling, search

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md")), ROOT / "benchmarks/README.md", ROOT / "CHANGELOG.md"]

NOT_RUN = {
    "scripts/test": "It is what runs this file.",
    "ssh -N -L": "It needs a second computer.",
    "ADB_SERVER_SOCKET=": "It would reach whatever listens on that port.",
    "ssh HOST rm": "The stand-in board's home is the user's own.",
    "for position, count in vector_loop(": "It is a part of a kernel.",
}
"""Commands and Python examples, by how they start. palmtop's commands are still parsed."""

REFUSED_HERE = ("found no GPU", "runs only on a Mac", "has no OpenCL", "WebNN has no GPU")
"""Errors that say that this machine or the stand-in phone lacks the hardware."""

OTHER_LANGUAGES = {
    "java": "It needs Android. tests/exporting/Client.java makes the same calls.",
    "swift": "It needs a Mac.",
    "js": "tests/web/test_export.py makes the same calls.",
    "text": "It is no program.",
    "http": "It is no program.",
}

NEEDS_PHONE = re.compile(r"\badb\b|-p android")


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def examples(page):
    return [token for token in tokens(page) if token.type == "fence"]


def anchors(page):
    """As GitHub makes them."""
    titles = (after.content for token, after in pairwise(tokens(page)) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """Each as a file and an anchor."""
    for child in (child for token in tokens(page) for child in token.children or ()):
        if (address := child.attrGet("href") or child.attrGet("src")) and "://" not in address:
            path, _, anchor = address.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), target


def test_the_readme_leads_to_every_page():
    assert set(ROOT.glob("docs/*/*.md")) <= {target for target, _ in links(ROOT / "README.md")}


def test_the_listed_onnx_ops_are_those_that_have_converters():
    table = (ROOT / "docs/guide/onnx.md").read_text().partition("## Ops")[2].split("\n\n")[1]
    cells = (re.sub(r"\(.*?\)", "", row.split("|")[2]) for row in table.splitlines()[2:])
    assert {name.strip() for cell in cells for name in cell.split(",")} == set(CONVERTERS)


@pytest.mark.slow
@pytest.mark.models
@pytest.mark.usefixtures("_briefly")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.shared] * any(NEEDS_PHONE.search(x.content) for x in examples(page)))
        for page in PAGES
        if examples(page)
    ],
    ids=name_of,
)
def test_examples_run(page, shell):
    variables = {"palmtop": palmtop}
    for example in examples(page):
        print(f"{name_of(page)}:{example.map[0] + 1}")
        match example.info:
            case "sh":
                for line in example.content.replace("\\\n", " ").splitlines():
                    shell.run(line)
            case "python" if not example.content.startswith(tuple(NOT_RUN)) and not is_quoted_source(example.content):
                exec(compile("\n" * (example.map[0] + 1) + example.content, page, "exec"), variables)
            case "c":  # for the next example to build
                Path("main.c").write_text(example.content)
            case "json":
                json.loads(example.content)
            case language:
                assert language in ("python", *OTHER_LANGUAGES)


@cache
def sources():
    files = (file for folder in ("src", "tests", "benchmarks") for file in (ROOT / folder).rglob("*.py"))
    return [" ".join(file.read_text().split()) for file in files]


def is_quoted_source(code):
    return any(" ".join(code.split()) in source for source in sources())


class Shell:
    """Runs palmtop in this process, with a stand-in for each device that a command names."""

    def __init__(self, request):
        self._fixture, self._phones = request.getfixturevalue, []

    def run(self, line):
        print("$", line)
        words = shlex.split(line, comments=True)
        words = words[: next((place for place, word in enumerate(words) if word in ("|", ">", "&")), None)]
        is_run = not line.startswith(tuple(NOT_RUN))
        with pytest.MonkeyPatch.context() as patch:
            while words and re.match(r"[A-Z_]+=", words[0]):
                patch.setenv(*words.pop(0).split("=", 1))
            match words:
                case ["palmtop" | "scripts/palmtop", *arguments] if is_run:
                    self._palmtop(self._with_devices(arguments, line))
                case ["palmtop", command, *arguments]:
                    main.get_command(click.Context(main), command).make_context(command, arguments)
                case ["python", "-m", module, *arguments]:
                    _parse_options(module, arguments, patch)
                case ["pip", "install", *_, requirement]:
                    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
                    assert set(re.findall(r"\w+", requirement.partition("[")[2].partition("]")[0])) <= set(extras)
                case ["hf", *arguments]:
                    subprocess.run([Path(sys.executable).with_name("hf"), *arguments], check=True)
                case ["cc" | "./main", *_]:
                    subprocess.run(words, check=True)
                case ["adb", "shell", *_]:
                    self._phone(0)
                    subprocess.run(words, check=True)
                case _:
                    assert not words or not is_run, "Teach Shell this command, or give NOT_RUN the reason."

    def _palmtop(self, arguments):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0 or any(text in result.stderr for text in REFUSED_HERE), result.output

    def _with_devices(self, arguments, line):
        if NEEDS_PHONE.search(line):
            self._phone(0)
        serials = [word for word in arguments if word.startswith("adb:")]
        devices = {serial: self._phone(number).device for number, serial in enumerate(serials)}
        devices |= {word: self._fixture("board").device for word in arguments if word.startswith("ssh:")}
        return [devices.get(word, word) for word in arguments]

    def _phone(self, number):
        from nnapi_stand_in import NPU, device, devices

        while len(self._phones) <= number:
            drivers = {"NNAPI_DEVICES": devices(device("vendor-npu", NPU, 4))}
            system = self._fixture("android_with_nnapi")
            self._phones.append(self._fixture("plug_in")(cpu="cortex-a76", system=system, environment=drivers))
        self._fixture("monkeypatch").setenv("ANDROID_SERIAL", self._phones[0].serial)
        return self._phones[number]


def _parse_options(module, arguments, patch):
    """A benchmark takes minutes, so it is stopped once its own parser has taken the options."""

    class Parsed(Exception):
        pass

    def stop(*_):
        raise Parsed

    parse = argparse.ArgumentParser.parse_args
    patch.setattr(argparse.ArgumentParser, "parse_args", lambda *parser: stop(parse(*parser)))
    patch.setattr(click.Command, "invoke", stop)
    patch.setattr(sys, "argv", [module, *arguments])
    patch.delitem(sys.modules, module, raising=False)
    with pytest.raises(Parsed):
        runpy.run_module(module, run_name="__main__")


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    write_example_files(folder := tmp_path_factory.mktemp("examples"))
    return folder


@pytest.fixture
def shell(example_files, request, tmp_path, monkeypatch):
    """Each page starts from the same files, so none can lean on what another wrote."""
    for file in example_files.iterdir():
        (tmp_path / file.name).symlink_to(file)
    (tmp_path / "tuned.json").write_text(json.dumps({"settings": {"model": "model.onnx", "precision": "int8"}}))
    monkeypatch.chdir(tmp_path)
    if "webnn" in request.node.name:
        from webnn_browser import find_webnn_browser

        monkeypatch.setenv("PALMTOP_BROWSER", find_webnn_browser())
    return Shell(request)


@pytest.fixture
def _briefly(monkeypatch):
    """Makes the examples quick. Their options are still checked as typed, but then most of the repetition is cut."""
    check_options = ProfileOptions.checked
    run_search = search.Search.run

    def check_then_shorten(options):
        return check_options(options)._replace(iterations=2, warmup=0, advice_seconds=0, duration=None)

    def call_in_this_process(function):
        yield from ()
        return function(lambda message: None)

    def search_one_precision(self, backends, precisions, varies_threads):
        run_search(self, backends, precisions or ["fp32"], varies_threads=False)

    # Every command: two timed runs on the 30 shortest texts. Only those runs get a fresh process.
    monkeypatch.setattr(ProfileOptions, "checked", check_then_shorten)
    monkeypatch.setattr(workload, "sample_texts", lambda: sample_texts()[:30])
    monkeypatch.setattr(process, "stream_from_fresh_process", call_in_this_process)
    # profile: no roofline.
    monkeypatch.setattr(profile, "_measure_limits", lambda *_: None)
    # tune and compare: few settings, and few, short samples of each.
    monkeypatch.setattr(search.Search, "run", search_one_precision)
    monkeypatch.setattr(search, "FINAL_ROUNDS", 1)
    monkeypatch.setattr(sampling, "SAMPLE_SECONDS", 0)
    monkeypatch.setattr(comparison, "_is_settled", lambda candidate, *_, **__: len(candidate.samples) == 2)
    # bench: one case, and one small level of memory.
    monkeypatch.setattr(bench, "select_cases", lambda names: select_cases(names)[:1])
    monkeypatch.setattr(roofline, "cpu_levels", lambda *_: (roofline.MemoryLevel("memory", None, 1 << 20),))
    # The GPU backends: no search for the best tile.
    monkeypatch.setattr(tile_search, "CANDIDATES", dict.fromkeys(tile_search.CANDIDATES, ()))
