"""Android libraries, run under qemu as three generations of core, each of which must pick its best instructions."""

import op_cases
import pytest

from palmtop.backends import Settings
from palmtop.exporting.library import build_library
from palmtop.exporting.local import run_here
from palmtop.exporting.platforms import PLATFORMS
from palmtop.graph import interpret

pytestmark = pytest.mark.slow

CORES = ("cortex-a53", "cortex-a76", "max")
PLAIN = ("neon", "neon", "neon")
EACH_ITS_OWN = ("neon", "neon-dotprod", "neon-i8mm")
BEST = {
    "fp32": PLAIN,
    "fp16": ("neon", "neon-dotprod", "neon-dotprod"),
    "bf16": ("neon", "neon", "neon-i8mm"),
    "int8": EACH_ITS_OWN,
    "int4": EACH_ITS_OWN,
}
SIZES = [(2, 19, 5), (1, 1, 1), (0, 3, 2)]


def run_on_each_core(graph, feeds, precision, folder, best):
    library = build_library(graph, Settings(precision=precision, threads=2), PLATFORMS["android"], folder)
    for core, variant in zip(CORES, best, strict=True):
        outputs, details = run_here(library, feeds, cpu=core)
        assert details["instruction_set"] == variant
        yield core, outputs


def check(build, precision, folder, best):
    case = op_cases.Case()
    graph = case.graph(build)
    feeds = [case.inputs(sizes) for sizes in SIZES]
    references = [interpret(graph, inputs) for inputs in feeds]
    for core, runs in run_on_each_core(graph, feeds, precision, folder, best):
        for outputs, reference in zip(runs, references, strict=True):
            for name, expected in reference.items():
                op_cases.assert_matches(outputs[name], expected, precision, f"{name} on {core}")


@pytest.mark.parametrize("build", op_cases.CASES)
def test_fp32_matches_the_numpy_meaning(tmp_path, build):
    check(build, "fp32", tmp_path, EACH_ITS_OWN if build is op_cases.quantised_layers else PLAIN)


@pytest.mark.parametrize("build", op_cases.PRODUCT_CASES)
@pytest.mark.parametrize("precision", ["int8", "bf16", "fp16", "int4"])
def test_lower_precisions_stay_close(tmp_path, build, precision):
    check(build, precision, tmp_path, BEST[precision])
