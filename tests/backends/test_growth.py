"""What a compilation writes must follow the kinds of layer, not their number."""

import gc

import pytest

import palmtop
from benchmarks.interfaces import graphs
from palmtop.backends.cpu import machine


@pytest.mark.parametrize("make", [graphs.deep, graphs.wide])
def test_ten_times_the_layers_need_no_more_instructions(monkeypatch, make):
    lengths, emit = [], machine.emit_object
    monkeypatch.setattr(
        machine, "emit_object", lambda text, *rest: lengths.append(text.count("\n")) or emit(text, *rest)
    )
    for nodes in 30, 300:
        palmtop.compile(make(nodes), threads=1).close()
    assert lengths[1] < 1.1 * lengths[0]


def test_the_cycle_collector_is_left_as_it_was():
    broken = graphs.trivial(1)
    broken.graph.node[0].op_type = "NonZero"
    with pytest.raises(palmtop.UnsupportedError):
        palmtop.compile(broken)
    assert gc.isenabled()
    gc.disable()
    try:
        palmtop.compile(graphs.trivial(1)).close()
        assert not gc.isenabled()
    finally:
        gc.enable()
