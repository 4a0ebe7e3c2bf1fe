"""What Linux can check of the Swift package: its archives, and the C that writes the report."""

import plistlib
import re

import numpy as np
import pytest
from exports import AWKWARD, LIBCS, check_with_headers, compile_c, output_of, request, text_graph

from palmtop.backends.native.platforms import PLATFORMS
from palmtop.exporting import toolchain
from palmtop.exporting.targets import ios
from palmtop.exporting.targets.bundle import Bundle
from palmtop.reports.kinds import render
from palmtop.reports.reading import read_report

pytestmark = pytest.mark.slow

GRAPH = text_graph(AWKWARD)
MAIN = """
#include <stdio.h>
#include "text_model_timing.h"
int main(int argc, char **argv) {
    int failed;
    puts(text_model_time(argv[1], argv[2], "an \\"OS\\"", 2, 1, 30, &failed));
    printf(failed ? "failed" : "");
}
"""


def test_each_slice_is_for_its_platform_and_needs_only_the_system(tmp_path):
    assert ios.export(request(GRAPH, "text_model", "ios"), tmp_path).run is None
    framework = tmp_path / "TextModelCore.xcframework"
    in_system = set(re.findall(r"\b_(\w+)", (LIBCS / "darwin" / "libSystem.tbd").read_text()))
    slices = plistlib.loads((framework / "Info.plist").read_bytes())["AvailableLibraries"]
    for entry, platform in zip(slices, ["ios", "iossimulator"], strict=True):
        path = framework / entry["LibraryIdentifier"] / entry["LibraryPath"]
        headers = output_of("llvm-objdump-22", "--macho", "--private-headers", path)
        assert re.findall(r"platform (\w+)", headers) == [platform] * headers.count("Mach header")
        defined, needed = (
            set(re.findall(r"^_(\w+)$", output_of("llvm-nm-22", "-gj", flag, path), re.MULTILINE))
            for flag in ("--defined-only", "--undefined-only")
        )
        assert "text_model_run" in defined
        assert all(symbol.startswith("text_model_") for symbol in defined)
        assert needed - defined <= in_system
    includes = [f"-I{folder}" for folder in tmp_path.rglob("include")]
    check_with_headers("arm64-apple-ios15.0", *includes, "-Wall", *tmp_path.rglob("*.c"))


def test_the_timing_code_writes_a_report_that_palmtop_reads(tmp_path):
    order, platform = request(GRAPH, "text_model", "ios"), PLATFORMS["linux-x64"]
    (tmp_path / "core.a").write_bytes(
        toolchain.archive(ios.write_package(order, Bundle(order, tmp_path), platform)[1], platform)
    )
    (tmp_path / "main.c").write_text(MAIN)
    includes = (f"-I{folder}" for folder in tmp_path.rglob("include"))
    compile_c(*tmp_path.rglob("*.c"), *includes, "core.a", "-lm", "-pthread", "-o", "time", cwd=tmp_path)
    weights, inputs = (next(tmp_path.rglob(pattern)) for pattern in ("*.weights", "*.inputs"))
    (tmp_path / "report.json").write_text(output_of(tmp_path / "time", weights, inputs))

    report = read_report(tmp_path / "report.json")
    latencies = report.latencies_ms
    assert (report.config.model_name, report.config.threads, len(latencies)) == (AWKWARD, 2, 30)
    assert (report.measured_on.system, report.measured_on.platform) == ('an "OS"', None)
    assert "instruction_set" in report.backend_details
    figures = report.avg_latency_ms, report.stdev_latency_ms, report.median_latency_ms, report.p95_latency_ms
    expected = np.mean(latencies), np.std(latencies, ddof=1), *np.percentile(latencies, (50, 95))
    np.testing.assert_allclose(figures, expected, atol=2e-6)
    assert b"was not timed on an iOS device" in render(report, "html")
    assert output_of(tmp_path / "time", inputs, inputs).endswith("Copy the .weights file again.\nfailed")
