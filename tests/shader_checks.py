"""Runs graphs on a GPU backend, for any target, against the NumPy meaning."""

from op_cases import BATCH, LENGTH, SIZES, Case, assert_matches

from palmtop.backends import Model, Settings, Signature, cache
from palmtop.backends.backend import find_backend
from palmtop.backends.shaders.compiler import compile_graph
from palmtop.graph import interpret


def compiled(graph, backend, precision="fp32", **target):
    """As it is, without the passes. `target` overrides what the adapter has."""
    package, settings = find_backend(backend), Settings(backend, precision)
    artifact = cache.store(None, compile_graph(graph, settings, package.adapters()[0].target._replace(**target)), {})
    return Model(package.load(artifact, settings), artifact, Signature.of(graph), settings, from_cache=False)


def check(build, backend, precision="fp32", sizes=SIZES, **target):
    case = Case()
    graph = case.graph(build)
    with compiled(graph, backend, precision, **target) as model:
        for each in sizes:
            inputs = case.inputs(each)
            outputs = model.run(inputs)
            for name, expected in interpret(graph, inputs).items():
                assert_matches(outputs[name], expected, precision, f"{graph.outputs[name]} ({name}) at {each}")
        return model.details


def rotated_layers(case):
    """Wide enough for packed dot products: after a norm, and with rows quantised on their own."""
    return [case.linear(case.norm(case.input(BATCH, LENGTH, 384)), 50), case.linear(case.input(LENGTH, 1152), 920)]
