"""The browser against the conformance vectors of web-platform-tests, for every call and option that a plan holds."""

import ast
import json
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from op_cases import CASES, Case, activations, linear_layers, more_than_four_axes

from palmtop.backends.compilation import compile_graph
from palmtop.backends.settings import Settings
from palmtop.backends.web import webnn
from palmtop.backends.web.webnn.lowering import lower_nodes
from palmtop.backends.web.webnn.operands import Call
from palmtop.backends.web.webnn.support import kernel_table
from palmtop.graph import FLOAT32, Graph, Input, constant, ops
from palmtop.graph.graph import ancestors
from palmtop.passes.legalize import legalize

pytestmark = [pytest.mark.slow, pytest.mark.shared]

VECTORS = Path(__file__).parents[3] / "shared/webnn-vectors"
LARGEST = 10_000  # elements: one vector has 36 million


@cache
def vectors():
    files = (file for file in sorted(VECTORS.glob("*.json")) if file.stem != "subgraph")
    return [case for file in files for case in json.loads(file.read_text())["cases"]]


def method_of(case):
    return case["graph"]["operators"][0]["name"]


def options_of(case):
    return next((x["options"] for x in case["graph"]["operators"][0]["arguments"] if "options" in x), {})


def features(options):
    """An option counts by its value if that is one of a few words, or a switch."""
    return {
        (name, x) if name.lower().endswith("layout") or isinstance(x, bool) else name for name, x in options.items()
    }


@cache
def emitted():
    """The features of each method, over all the op cases."""
    found = defaultdict(set)
    runs = [(build, "fp32") for build in (*CASES, more_than_four_axes, activations, gates)]
    for build, precision in [*runs, (linear_layers, "int8")]:
        table = kernel_table(precision)
        graph = legalize(Case().graph(build), table).graph
        for x in ancestors(lower_nodes(graph, precision, skipped=table.check(graph)).outputs):
            if isinstance(x.op, Call):
                found[x.op.method] |= features(x.op.arguments.get("options", {}))
    return found


def gates(case):
    return [ops.div(1, ops.add(ops.exp(ops.neg(case.input(3))), 1))]


def is_never_emitted(case):
    """Beyond its options: types that the plans do not give that method, and what the lowering steers round."""
    method, tensors = method_of(case), (case["graph"]["inputs"] | case["graph"]["expectedOutputs"]).values()
    types = {x["descriptor"]["dataType"] for x in tensors}
    if method == "slice":
        (sizes,) = case["graph"]["operators"][0]["arguments"][2].values()
        return any(stride > size for stride, size in zip(options_of(case).get("strides", sizes), sizes, strict=True))
    is_large = any(np.prod(x["descriptor"]["shape"]) > LARGEST for x in tensors)
    return is_large or types & {"int4", "uint4"} or (method == "clamp" and not types <= {"float32", "float16"})


def array(tensor):
    dtype, shape = np.dtype(tensor["descriptor"]["dataType"]), tensor["descriptor"]["shape"]
    read = float if dtype.kind == "f" else int
    with np.errstate(over="ignore"):
        return np.array([read(x) for x in np.array(tensor["data"], object).ravel()]).astype(dtype).reshape(shape)


def distance(output, expected, metric):
    def place(x):
        bits = np.abs(x).view(f"i{x.itemsize}").astype(np.int64)
        return np.where(np.isnan(x), 2**40, np.where(x < 0, -bits, bits))

    if metric == "ULP" and expected.dtype.kind == "f":
        return np.abs(place(output) - place(expected)).max()
    return np.abs(output.astype(float) - expected).max(where=output != expected, initial=0)


def test_every_call_and_option_has_vectors_and_passes_them(page):
    def is_ours(case):
        return method_of(case) in emitted() and features(options_of(case)) <= emitted()[method_of(case)] | {"label"}

    cases = [case for case in vectors() if is_ours(case) and not is_never_emitted(case)]
    graphs = [
        {
            "inputs": {
                name: {"tensor": array(x), "constant": x.get("constant")} for name, x in graph["inputs"].items()
            },
            "operators": graph["operators"],
            "outputs": {name: np.zeros_like(array(x)) for name, x in graph["expectedOutputs"].items()},
        }
        for graph in (case["graph"] for case in cases)
    ]
    page.serve("vectors.js", Path(__file__).with_name("vectors.js"))
    passed, failures = defaultdict(set), []
    for case, outputs in zip(cases, page.call("vectors.js", "run", graphs), strict=True):
        metric, most = case["tolerance"]["metric"], case["tolerance"]["value"]
        expected = case["graph"]["expectedOutputs"]
        if isinstance(outputs, str) or any(
            not distance(y, array(expected[name]), metric) <= most for name, y in outputs.items()
        ):
            failures.append((case["name"], outputs))
        else:
            passed[method_of(case)] |= features(options_of(case))
    print(f"{len(cases)} vectors of {len(passed)} methods")
    assert not failures
    assert passed == emitted()


def test_the_op_cases_reach_every_method_that_the_lowering_names():
    trees = (ast.parse(file.read_text()) for file in Path(webnn.__file__).parent.glob("*.py"))
    texts = {x.value for tree in trees for x in ast.walk(tree) if isinstance(x, ast.Constant)}
    assert texts & set(map(method_of, vectors())) == set(emitted())


def test_padded_average_pools_pass_as_palmtop_lowers_them(page):
    """The browser's own padding fails these."""
    cases = [x for x in vectors() if method_of(x) == "averagePool2d" and x["chromium158"] != "pass"]
    assert len(cases) == 10
    for case in cases:
        options, graph = options_of(case), case["graph"]
        image, expected = (array(*graph[side].values()) for side in ("inputs", "expectedOutputs"))
        if options.get("layout") != "nhwc":
            image, expected = image.transpose(0, 2, 3, 1), expected.transpose(0, 2, 3, 1)
        steps = (options.get(name, (1, 1)) for name in ("strides", "dilations"))
        taps, before = options.get("windowDimensions", image.shape[1:3]), options.get("padding", [0] * 4)[::2]
        total = ops.Pool(ops.add, ops.Window(*map(ops.WindowAxis, expected.shape[1:3], taps, *steps, before)))
        x = Input("x", FLOAT32, image.shape)()
        mean = ops.div(total(x), total(constant(np.ones_like(image))))
        with compile_graph(Graph((x,), {"y": mean}), Settings("webnn")) as model:
            assert distance(model.run({"x": image})["y"], expected, "ULP") <= case["tolerance"]["value"], case["name"]
