"""The Java class on a desktop JVM, over the same C built for x86-64; and the arm64 library as a file."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from exports import AWKWARD, output_of, request, text_graph

from palmtop.backends.native.platforms import PLATFORMS
from palmtop.exporting import toolchain
from palmtop.exporting.targets import android
from palmtop.graph import interpret

pytestmark = pytest.mark.slow

GRAPH = text_graph(AWKWARD, AWKWARD + "!")


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    """Runs a class, with the weights as its first argument."""
    folder = tmp_path_factory.mktemp("android")
    android.export(request(GRAPH, "text_model", "android-x64"), folder)
    libraries, weights = folder / "src/main/jniLibs/x86_64", folder / "src/main/assets/text_model.weights"
    for soname in PLATFORMS["android-x64"].libraries:
        (libraries / soname).write_bytes(toolchain.stub(PLATFORMS["linux-x64"], soname, ()))
    (folder / "apk").write_bytes(b"head" + weights.read_bytes() + b"tail")
    sources = *folder.rglob("*.java"), Path(__file__).with_name("Client.java")
    assert not output_of("javac", "--release", "8", "-Xlint:all,-options", "-encoding", "ascii", "-d", folder, *sources)
    flags = "-Xcheck:jni", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8", "-cp", folder
    environment = os.environ | {"LD_LIBRARY_PATH": str(libraries)}
    return lambda name: output_of("java", *flags, name, weights, folder / "apk", env=environment)


def test_a_java_program(java):
    totals, *lines = java("Client").splitlines()
    expected = interpret(GRAPH, request(GRAPH, "", "").example)["total"].flat[0]
    np.testing.assert_allclose(list(map(float, totals.split()[:3])), expected, atol=1e-4)
    assert totals.endswith(" sse4")
    starts = [
        "BAD_INPUT IDS has shape [2], but the model takes IDS (int64, [batch, length]).",
        "BAD_INPUT IDS holds 50, but the table has rows 0 to 49.",
        "BAD_INPUT IDS holds float32 values",
        "BAD_INPUT IDS has shape [1, 1, 1",
        "BAD_INPUT The model has no input called 'other'.",
        "BAD_INPUT A tensor of shape [1, 3] cannot hold 2 values.",
        "BAD_WEIGHTS The buffer has 100 bytes",
        "BAD_SETTINGS Give the weights",
        "true true [0, 1, 64]",
        "6 2 2",
        "This model is closed.",
    ]
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts


def test_the_example_runs_whatever_the_names(java):
    printed = java("Example")
    assert printed.startswith(f"{AWKWARD}! [1, 7, 64]\ntotal [1, 1, 64]\nruns=1 ")
    assert "WARNING" not in printed.upper()


def test_the_library_is_one_that_android_accepts(tmp_path):
    exported = android.export(request(GRAPH, "text_model", "android"), tmp_path)
    path = tmp_path / "src/main/jniLibs/arm64-v8a/libtext_model.so"
    facts = output_of("readelf", "-W", "--segments", "--dynamic", "--dyn-syms", path)
    segments = [line.split() for line in facts.splitlines() if line.split()[:1] in (["LOAD"], ["GNU_RELRO"])]
    assert {segment[-1] for segment in segments if segment[0] == "LOAD"} == {"0x4000"}
    assert [(int(x[2], 16) + int(x[5], 16)) % 0x4000 for x in segments if x[0] == "GNU_RELRO"] == [0]
    assert re.findall(r"Shared library: \[(.*)\]", facts) == ["libc.so", "libdl.so"]
    assert "Java_palmtop_TextModel_call" in facts
    assert not re.search("TEXTREL|TLS|RWE", facts)
    assert not re.search(r"\b[xw]18\b", output_of("llvm-objdump-22", "-d", path))

    example = request(GRAPH, "", "").example
    np.testing.assert_allclose(exported.run([example])[0]["total"], interpret(GRAPH, example)["total"], atol=1e-4)
