"""Lower precisions on a GPU, against the product of the dequantised weights."""

import pytest
from op_cases import BATCH, LENGTH
from rounded_layers import check_rounded_layers, one_by_one
from shader_checks import compiled

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("precision", ["fp16", "int8", "int4"])
def test_weights_that_are_widened(backend, precision):
    run = one_by_one(lambda graph: compiled(graph, backend, precision, packed_dots=False))
    check_rounded_layers(run, precision, "fp32")


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_packed_dot_products(backend, precision):
    def compile_graph(graph):
        model = compiled(graph, backend, precision, packed_dots=True)
        assert model.details["products"] == f"{precision} in packed dots"
        return model

    def build(case):
        return [case.linear(case.norm(case.input(BATCH, LENGTH, 384)), 50)]

    check_rounded_layers(one_by_one(compile_graph), precision, "int8", build, [(3, 500, 1), (1, 1, 1), (2, 19, 1)])
