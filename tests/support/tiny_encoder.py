"""One transformer layer as a graph, with layer names and a limited length, for tests that should not need torch."""

from dataclasses import replace

from op_cases import BATCH, Case

from palmtop.graph import INT64, Graph, Input, ops, symbol
from palmtop.importers.families.layers import padding_mask

ROWS, LONGEST, WIDTH = 50, 40, 64


def tiny_encoder():
    case, length = Case(), symbol("length", max=LONGEST)
    ids, mask = (Input(name, INT64, (BATCH, length), default)() for name, default in (("ids", None), ("mask", 1)))
    positions = ops.Gather()(case.weight(LONGEST, WIDTH), ops.Iota(length)())
    x = ops.add(ops.Gather()(case.weight(ROWS, WIDTH), ids, name="words"), positions)
    split, swap = ops.Reshape((BATCH, length, 4, WIDTH // 4)), ops.Transpose((0, 2, 1, 3))
    parts = (swap(split(replace(case.linear(x, WIDTH), name=f"self.{name}"))) for name in ("query", "key", "value"))
    attended = ops.Reshape(x.shape)(swap(ops.Attention(0.25)(*parts, padding_mask(mask), name="self")))
    hidden = case.norm(ops.add(ops.Gelu()(case.linear(attended, WIDTH)), x))
    return Graph((ids, mask), {"hidden": replace(hidden, name="norm")})
