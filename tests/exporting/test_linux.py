"""C programs that use exports, built with the system's own compiler."""

import re
from pathlib import Path

import numpy as np
import pytest
from exports import AWKWARD, compile_c, output_of, request, text_graph

from palmtop.backends.native.platforms import PLATFORMS
from palmtop.exporting import library, toolchain
from palmtop.exporting.targets import linux
from palmtop.graph import interpret

pytestmark = pytest.mark.slow

GRAPHS = {"first_model": text_graph(), "second_model": text_graph(AWKWARD, AWKWARD + "!", seed=1)}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in GRAPHS}
    for name, folder in folders.items():
        linux.export(request(GRAPHS[name], name, "linux-x64"), folder)
    return folders


def check_client(folders, tmp_path, libraries, weights):
    includes = (f"-I{folder}" for folder in folders.values())
    compile_c(Path(__file__).with_name("client.c"), *includes, *libraries, "-pthread", "-o", tmp_path / "client")
    totals, shape, index, counts = output_of(tmp_path / "client", *weights).splitlines()
    expected = [interpret(graph, request(graph, "", "").example)["total"].flat[0] for graph in GRAPHS.values()]
    np.testing.assert_allclose(list(map(float, totals.split())), expected, atol=1e-4)
    assert shape == "ids has shape [7], but the model takes ids (int64, [batch, length])."
    assert index.startswith("ids holds 50, but the table has rows 0 to 49.")
    assert counts == "child 0, runs 604, failures 2, threads 2"


def test_two_models_in_one_program(folders, tmp_path):
    libraries = [flag for name, x in folders.items() for flag in (f"-L{x}", f"-l{name}", f"-Wl,-rpath,{x}")]
    check_client(folders, tmp_path, libraries, [folder / f"{name}.weights" for name, folder in folders.items()])


def test_two_static_libraries_share_no_symbol(folders, tmp_path):
    """As on iOS. Every member is linked, so a name that both define would be an error."""
    for name, graph in GRAPHS.items():
        platform = PLATFORMS["linux-x64"]._replace(prefix=f"{name}_")
        parts = library.build_parts(graph, request(graph, "", "").settings, platform, tmp_path / f"{name}.weights")
        (tmp_path / f"{name}.a").write_bytes(toolchain.archive(library.compile_parts(parts, platform, name), platform))
    archives = ["-Wl,--whole-archive", *tmp_path.glob("*.a"), "-Wl,--no-whole-archive"]
    check_client(folders, tmp_path, archives, [tmp_path / f"{name}.weights" for name in GRAPHS])


def test_the_readme_builds_and_runs_the_example_whatever_the_names(folders):
    folder = folders["second_model"]
    commands = re.findall(r"^    ((?:cc|\./).*)", (folder / "README.md").read_text(), re.MULTILINE)
    printed = output_of("sh", "-ec", "\n".join(commands), cwd=folder)
    assert printed.startswith(f"{AWKWARD}! [1, 7, 64] starts with ")


def test_the_header_is_strict_c(folders):
    compile_c("-std=c99", "-pedantic", "-Wextra", "-fsyntax-only", "-xc", folders["first_model"] / "first_model.h")


def test_only_the_api_is_exported(folders):
    symbols = output_of("nm", "-D", "--defined-only", "-j", folders["first_model"] / "libfirst_model.so").split()
    assert set(symbols) == set(library.function_names("first_model").values())
