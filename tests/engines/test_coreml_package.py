from dataclasses import replace

import numpy as np
import op_cases
import pytest
from mil_programs import Reloaded
from op_cases import CASES, SIZES, Case, assert_matches

from palmtop.backends import Settings, coreml
from palmtop.backends.coreml.package import write_package
from palmtop.graph import Graph, interpret

NEED_TORCH = [op_cases.convolutions, op_cases.depthwise_and_pools, op_cases.blocks_too_large_for_the_cache, op_cases.weights_stored_in_another_order]
WHOLLY_REFUSED = [op_cases.quantised_layers, op_cases.layers_with_no_channels]


def written(graph, folder, precision="fp32", **options):
    write_package(graph, Settings("coreml", precision, options=tuple(options.items())), folder / "model.mlpackage")
    return Reloaded(folder / "model.mlpackage")


def predict(program, inputs):
    return program.predict({name: x.astype("f4" if x.dtype.kind == "f" else "i4") for name, x in inputs.items()})


def only_what_is_taken(graph):
    def is_taken(node):
        return not coreml.refusals(replace(graph, outputs={"y": node}), Settings())

    outputs = {name: node for name, node in graph.outputs.items() if is_taken(node)}
    used = Graph(graph.inputs, outputs).nodes
    return Graph(tuple(node for node in graph.inputs if node in used), outputs)


@pytest.mark.parametrize("build", [x for x in CASES if x not in WHOLLY_REFUSED])
def test_the_reloaded_program_gives_the_numpy_meaning(build, tmp_path):
    case = Case()
    graph = only_what_is_taken(case.graph(build))
    program = written(graph, tmp_path)
    for sizes in SIZES[:2]:
        inputs = {name: x for name, x in case.inputs(sizes).items() if name in program.main.inputs}
        outputs = predict(program, inputs)
        for name, expected in interpret(graph, inputs).items():
            result = outputs[name].astype(expected.dtype).reshape(outputs[name].shape if expected.ndim else ())
            assert_matches(result, expected, where=f"{graph.outputs[name]} ({name}) at {sizes}")
