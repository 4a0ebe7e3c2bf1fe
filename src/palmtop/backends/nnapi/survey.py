"""Which devices a phone's NNAPI has, and what each takes.

With the option `survey`, the engine asks every device about the model, runs nothing, and answers in its details.
"""

from collections.abc import Mapping

import numpy as np

from palmtop.backends.accelerators import Accelerator
from palmtop.backends.nnapi.plan import OPERATIONS
from palmtop.backends.settings import Settings
from palmtop.graph import FLOAT32, INT64, Graph, Input, Node, constant, ops
from palmtop.passes.legalize import idioms

SETTINGS = Settings("nnapi", no_optimize=True, options=(("survey", "true"),))


def read_devices(details: Mapping[str, str]) -> list[Accelerator]:
    def names(bits: int) -> tuple[str, ...]:
        return tuple(name for place, name in enumerate(OPERATIONS) if bits >> place & 1)

    rows = (text.split("\t", 5) for key, text in details.items() if key.startswith("survey_"))
    return [
        Accelerator(name, kind, version, int(level), names(int(takes, 16) & ~int(lacks, 16)), names(int(lacks, 16)))
        for kind, level, takes, lacks, name, version in rows
    ]


def every_operation() -> Graph:
    """A model to ask about when the user has named none."""
    x, ids = Input("image", FLOAT32, (1, 8, 8, 4))(), Input("ids", INT64, (4,))()
    window, rows = ops.Window(ops.WindowAxis(6, 3), ops.WindowAxis(6, 3)), ops.Reshape((64, 4))(x)

    def ones(*shape: int) -> Node:
        return constant(np.ones(shape, FLOAT32))

    unary = ops.neg, ops.absolute, ops.floor, ops.sqrt, ops.exp, ops.log, ops.tanh, ops.sin, idioms.sigmoid
    binary = ops.add, ops.sub, ops.mul, ops.div, ops.power, ops.maximum, ops.minimum, ops.equal, ops.less
    others = ops.Reduce(ops.add, (3,)), ops.Reduce(ops.maximum, (3,)), idioms.Mean((1, 2)), ops.Softmax(3)
    moves = ops.Transpose((0, 3, 1, 2)), ops.Slice(1, 0, 4), ops.Broadcast((2, 8, 8, 4)), ops.Cast(INT64)
    outputs = [
        *(op(x) for op in (*unary, *others, *moves, idioms.hard_swish, ops.Pool(ops.maximum, window))),
        *(op(x, x) for op in (*binary, ops.Concat(3))),
        *(ops.Conv(window=window, groups=groups)(x, ones(4, 3, 3, 4 // groups), ones(4)) for groups in (1, 2, 4)),
        ops.Linear()(rows, ones(4, 4), ones(4)),
        ops.matmul(x, ops.Reshape((1, 8, 4, 8))(x)),
        ops.Gather()(ones(4, 4), ids),
    ]
    return Graph((x, ids), {f"output_{place}": node for place, node in enumerate(outputs)})
