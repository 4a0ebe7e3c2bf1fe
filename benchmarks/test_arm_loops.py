"""Holds the modelled cycles of the Arm loops. They come from tables, so they are the same on every machine."""

import op_cases
import pytest
from op_cases import BATCH, LENGTH

from benchmarks import arm_loops
from palmtop.graph import ops

pytestmark = pytest.mark.slow


def transformer(case):
    """With BERT's widths. Nothing is packed, so the weights cost nothing."""
    heads = ops.Reshape((BATCH, LENGTH, 12, 64))(case.linear(case.norm(case.input(BATCH, LENGTH, 768)), 768))
    heads = ops.Transpose((0, 2, 1, 3))(heads)
    return [ops.Attention(0.125)(heads, heads, heads)]


def image_layers(case):
    x = case.conv(case.input(1, 28, 28, 64), 64, op_cases.SAME_3)
    return [case.linear(case.conv(case.conv(x, 64, op_cases.SAME_3, groups=64), 64, op_cases.SAME_5, groups=64), 24)]


def longest_of_each_function(loops):
    """Which is a whole tile's."""
    loops = [loop for loop in loops if loop.multiplies]
    assert not [loop.function for loop in loops if "tile" in loop.function and not loop.only_multiplies]
    loops = sorted((loop for loop in loops if loop.only_multiplies), key=lambda loop: len(loop.arithmetic))
    return list({loop.function: loop for loop in loops}.values())


def is_softmax(loop):
    return "Attention" in loop.function and any(line.startswith("shl") for line in loop.arithmetic)


def works_on_rows(loop):
    return "NormQuantise" in loop.function and len(loop.arithmetic) >= 24


def least_share(loop, core):
    if is_softmax(loop):
        return 0.82 if core == "neoverse-v1" else 0.9
    if works_on_rows(loop):
        rounds_to_bytes = any(line.startswith("tbl") for line in loop.arithmetic)
        return (0.69 if core == "neoverse-v1" else 0.8) if rounds_to_bytes else 0.85
    if core == arm_loops.IN_ORDER and "smull" in loop.multiplies:
        return 0.84  # the A55 has sdot, and never runs this loop
    if "PackedWindow" in loop.function:
        return 0.78 if core == arm_loops.IN_ORDER else 0.94  # a round is short, and ends with its stores
    return 0.9


@pytest.mark.parametrize(
    ("build", "precision", "instructions"),
    [
        (transformer, "fp32", {"fmla"}),
        (transformer, "fp16", {"fmla"}),
        (transformer, "bf16", {"fmla", "bfdot", "bfmmla"}),
        (transformer, "int8", {"smull", "smlal", "sdot", "smmla", "fmla", "bfdot"}),
        (image_layers, "fp32", {"fmla"}),
    ],
)
def test_the_main_loops_are_near_their_limits_and_never_spill(build, precision, instructions):
    every = arm_loops.inner_loops(op_cases.Case().graph(build), precision)
    loops, others = longest_of_each_function(every), [x for x in every if is_softmax(x) or works_on_rows(x)]
    assert {name for loop in loops for name in loop.multiplies} == instructions
    assert any(map(is_softmax, others)) == any(map(works_on_rows, others)) == (build is transformer)
    assert not [loop.function for loop in every if loop.spills and (loop.only_multiplies or loop in others)]
    loops += others
    for core in arm_loops.CORES:
        runnable = [loop for loop in loops if loop.runs_on(core)]
        for loop, modelled in zip(runnable, arm_loops.model(runnable, core), strict=True):
            assert least_share(loop, core) <= modelled.share <= 1.01, f"{loop.function} on {core}: {modelled}"


def test_a_load_just_before_its_use_shows_on_the_core_that_runs_in_order():
    multiplies = [f"fmla v{total}.4s, v30.4s, v31.4s" for total in range(12)]
    early, late = (
        arm_loops.Loop("loop", (*multiplies[:6], f"ldr q{register}, [x0]", *multiplies[6:])) for register in (29, 30)
    )
    hidden, waited_for = arm_loops.model([early, late], arm_loops.IN_ORDER)
    assert waited_for.share < 0.8 < 0.9 < hidden.share
