"""Which devices a phone's NNAPI has, and what each takes.

With the option `survey`, the runtime asks every device about the model, runs nothing, and answers in its details.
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
    return [_read_device(text) for key, text in details.items() if key.startswith("survey_")]


def _read_device(text: str) -> Accelerator:
    """Parse one line of `palmtop_runtime_details`. A kind of operation is supported only if every one of it was."""

    def names(bits: int) -> tuple[str, ...]:
        return tuple(name for bit, name in enumerate(OPERATIONS) if bits >> bit & 1)

    kind, level, accepted, refused, name, version = text.split("\t", 5)
    unsupported = int(refused, 16)
    return Accelerator(name, kind, version, int(level), names(int(accepted, 16) & ~unsupported), names(unsupported))


def every_operation() -> Graph:
    """Return a model that uses every operation, to ask the devices about when the user has named none."""
    x = Input("image", FLOAT32, (1, 8, 8, 4))()
    ids = Input("ids", INT64, (4,))()
    window = ops.Window(ops.WindowAxis(6, 3), ops.WindowAxis(6, 3))
    rows = ops.Reshape((64, 4))(x)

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
    return Graph((x, ids), {f"output_{index}": node for index, node in enumerate(outputs)})
