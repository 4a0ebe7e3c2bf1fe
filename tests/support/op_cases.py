"""One list of small graphs that every backend and instruction set runs against the NumPy meaning."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from palmtop.graph import BOOL, FLOAT32, INT64, Graph, Input, Op, constant, ops, symbol
from palmtop.graph.dims import concrete
from palmtop.graph.ops.movement import repeat_each
from palmtop.importers.pooling import POOLINGS, Tokens

BATCH, LENGTH, OTHER = symbol("batch", min=0), symbol("length"), symbol("other")
SIZES = [(1, 1, 1), (2, 19, 5), (3, 70, 33), (0, 3, 2), (1, 131, 64)]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-6, -1e-20, 20.0, -87.0, 88.5, 200.0, -3e38, np.inf, -np.inf, np.nan]
INTEGERS = [np.dtype(name) for name in ("int8", "uint8", "int16", "int32", "uint32", "int64")]
LOWEST = np.finfo(np.float32).min


@dataclass
class Case:
    """A builder: the functions below make inputs and weights with it, and return the outputs."""

    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    fills: dict = field(default_factory=dict)

    def input(self, *shape, dtype=FLOAT32, fill=None):
        node = Input(f"x{len(self.fills)}", np.dtype(dtype), shape)()
        self.fills[node] = fill or (
            lambda shape: self.rng.standard_normal(shape) * (1 if node.dtype.kind == "f" else 9)
        )
        return node

    def choice(self, values, *shape, dtype=FLOAT32):
        return self.input(*shape, dtype=dtype, fill=lambda shape: self.rng.choice(np.array(values, dtype), shape))

    def weight(self, *shape, scale=1.0):
        return constant(self.rng.standard_normal(shape) * scale, FLOAT32)

    def linear(self, x, columns):
        return ops.Linear()(x, self.weight(columns, x.shape[-1], scale=x.shape[-1] ** -0.5), self.weight(columns))

    def conv(self, x, columns, *slides, groups=1):
        op = ops.Conv(window=window(x, *slides), groups=groups)
        shape = (op.window.vertical.kernel_size, op.window.horizontal.kernel_size, x.shape[3] // groups)
        return op(x, self.weight(columns, *shape, scale=np.prod(shape) ** -0.5), self.weight(columns))

    def norm(self, x):
        return ops.LayerNorm(1e-5)(x, self.weight(x.shape[-1]), self.weight(x.shape[-1]))

    def graph(self, build):
        outputs = build(self)
        return Graph(tuple(self.fills), {f"y{i}": node for i, node in enumerate(outputs)})

    def inputs(self, sizes):
        sizes = dict(zip(("batch", "length", "other"), sizes, strict=True))
        arrays = {node: np.asarray(fill(concrete(node.shape, sizes))) for node, fill in self.fills.items()}
        whole = {node: x.astype(int) if node.dtype.kind == "u" else x for node, x in arrays.items()}
        return {node.op.name: x.astype(node.dtype) for node, x in whole.items()}


def assert_matches(output, expected, precision="fp32", where=""):
    """Element by element in fp32. In lower precisions, rounding adds noise but must leave the scale as it was.

    These limits allow for a chain of layers. `rounded_layers` holds a single one far more tightly.
    """
    assert (output.dtype, output.shape) == (expected.dtype, expected.shape), where
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(output, expected, err_msg=where)
    elif precision == "fp32":
        np.testing.assert_allclose(output, expected, rtol=3e-5, atol=3e-5, err_msg=where)
    else:
        error, scale = (np.sqrt(np.square(x).sum() / max(x.size, 1)) for x in (output - expected, expected))
        assert error <= {"fp16": 0.003, "bf16": 0.01, "int8": 0.03, "int4": 0.25}[precision] * max(scale, 1), where
        if scale:
            gain = np.vdot(output.astype(float), expected) / (scale**2 * expected.size)
            noise = np.linalg.norm(output - gain * expected) / np.linalg.norm(expected)
            # A weight's error recurs in every row, so more rows do not average it away.
            chance = 4 * noise / np.sqrt(expected.shape[-1])
            limit = {"fp16": 0.001, "bf16": 0.003, "int8": 0.005, "int4": 0.02}[precision] + chance
            assert expected.size < 16 or abs(gain - 1) <= limit, f"a gain of {gain:.4f}: {where}"


def elementwise(kind):
    return [op for op in vars(ops).values() if isinstance(op, ops.Elementwise) and kind in op.dtype_kinds]


def float_functions(case):
    x, y = case.input(BATCH, LENGTH, fill=lambda shape: case.rng.uniform(-7, 7, shape)), case.input(LENGTH)
    return [op(*(x, y)[: op.arity]) for op in elementwise("f")] + [ops.Gelu()(x), ops.Gelu(approximate=True)(x)]


def float_functions_of_special_values(case):
    x, y = (case.choice(SPECIAL, BATCH, LENGTH, 9) for _ in range(2))
    finite = ops.maximum(x, -1e30)
    return [op(*(x, y)[: op.arity]) for op in elementwise("f")] + [ops.Gelu()(finite)]


def integer_functions(case):
    outputs = []
    for dtype in INTEGERS:
        values = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 2, 7, 100, *([-1, -7] * (dtype.kind == "i"))]
        x, y = (case.choice(values, LENGTH, 3, dtype=dtype) for _ in range(2))
        outputs += [op(*(x, y)[: op.arity]) for op in elementwise(dtype.kind)]
    return outputs


def logic_and_casts(case):
    p, q = (case.choice([False, True], BATCH, LENGTH, dtype=BOOL) for _ in range(2))
    types = [BOOL, FLOAT32, np.dtype(np.float64), np.dtype(np.uint8), np.dtype(np.int32), INT64]
    sources = [case.choice([0, 1, 2.7, 100], LENGTH, dtype=dtype) for dtype in types]
    casts = [ops.Cast(dtype)(x) for x, dtype in itertools.product(sources, types)]
    return [
        *(op(*(p, q)[: op.arity]) for op in elementwise("b")),
        ops.where(p, sources[1], case.input(BATCH, 1)),
        *casts,
    ]


def chains_with_shared_values(case):
    x, scale = case.input(BATCH, LENGTH, 21), case.input(21)
    shared = ops.tanh(ops.mul(x, ops.exp(scale)))
    long = shared
    for i in range(40):
        long = ops.add(ops.mul(long, 0.9), x if i % 3 else 0.25)
    return [ops.sub(long, shared), shared, x, shared, constant([1.0, 2.0], FLOAT32)]


def movement(case):
    x = case.input(BATCH, LENGTH, 12)
    turned = ops.Transpose((2, 0, 1))(x)
    return [
        turned,
        ops.Reshape((BATCH * 3, 4 * LENGTH))(turned),
        ops.Reshape((BATCH * LENGTH, 3, 4))(x),
        ops.Reshape((BATCH, LENGTH, 2, 2))(ops.Slice(2, 1, 4, 3)(x)),
        ops.Slice(1, LENGTH - 1, LENGTH, -1)(x),
        ops.Slice(1, 0, (LENGTH + 1) // 2, 2)(x),
        ops.Broadcast((2, BATCH, LENGTH, 12))(ops.Slice(2, 5, 1)(x)),
        ops.Concat(1)(x, ops.neg(x), ops.Slice(1, 0, 1)(x)),
        ops.Concat(2)(x, case.input(BATCH, LENGTH, OTHER)),
        ops.add(ops.Iota(LENGTH * 2 + 1)(), ops.Size(BATCH * LENGTH)()),
    ]


def long_rows(case):
    x = case.input(BATCH, 20011)
    return [ops.add(x, case.input(BATCH, 1)), ops.Reduce(ops.maximum, (0,))(x), ops.CumSum(1)(ops.rint(x))]


def gathers(case):
    ids, signed = case.choice(range(7), BATCH, LENGTH, dtype=INT64), case.choice(range(-7, 7), LENGTH, dtype=INT64)
    table = case.input(OTHER, 7, 19)
    return [
        ops.Gather(0)(case.weight(7, 35), ids),
        ops.Gather(0)(case.weight(7), ids),
        ops.Gather(1, wraps=True)(table, signed),
        ops.Gather(2, wraps=True)(ops.Transpose((0, 2, 1))(table), signed),
        ops.Gather(1)(table, constant(3, INT64)),
    ]


def reductions(case):
    x, whole = case.input(BATCH, LENGTH, 21), case.input(BATCH, LENGTH, 5, dtype=INT64)
    combos = itertools.product((ops.add, ops.maximum), [(0,), (1,), (2,), (0, 2), (0, 1, 2)], (x, whole))
    return [
        *(ops.Reduce(combine, axes)(source) for combine, axes, source in combos),
        ops.Reduce(ops.minimum, (1,))(case.choice([1, 2, 3, 4, 5, 6, np.nan], BATCH, 6)),
        ops.Reduce(ops.mul, (2,))(whole),
        ops.mean(x, (1,)),
        *(ops.CumSum(axis)(source) for axis in (1, 2) for source in (x, whole)),
        ops.Softmax(1)(x),
        ops.Softmax(2)(x),
        ops.LogSoftmax(1)(x),
        ops.LogSoftmax(2)(x),
    ]


def sentence_poolings(case):
    tokens = Tokens(case.input(BATCH, LENGTH, 20), case.choice([0, 1], BATCH, LENGTH, dtype=INT64))
    return [pool(tokens) for pool in POOLINGS.values()]


def layer_norms(case):
    outputs = [case.norm(case.input(BATCH, LENGTH, width)) for width in (1, 7, 128, 200, 400)]
    loud = case.input(LENGTH, 96, fill=lambda shape: case.rng.choice([-800, 800], shape) + case.rng.random(shape))
    varying = ops.LayerNorm(1e-3)(case.input(LENGTH, OTHER), case.input(OTHER), case.input(OTHER))
    return [*outputs, case.norm(loud), case.norm(ops.Transpose((1, 0))(case.input(40, LENGTH))), varying]


@dataclass(frozen=True)
class UnitLength(Op):
    epsilon: float

    def infer(self, x):
        return x.dtype, x.shape

    def evaluate(self, sizes, x):
        return x / np.sqrt(np.square(x).sum(-1, keepdims=True) + self.epsilon)

    def decompose(self, x):
        return ops.div(x, ops.sqrt(ops.add(ops.Reduce(ops.add, (x.rank - 1,))(ops.mul(x, x)), self.epsilon)))


class Square(ops.Pointwise):
    infer = UnitLength.infer

    def evaluate(self, sizes, x):
        return x * x

    def decompose(self, x):
        return ops.mul(x, x)


def ops_that_no_backend_knows(case):
    return [Square()(case.linear(UnitLength(1e-3)(case.input(BATCH, LENGTH, 12)), 5))]


def matrix_products(case):
    left, right = case.input(BATCH, 2, LENGTH, OTHER), case.input(2, OTHER, LENGTH)
    return [
        ops.matmul(left, right),
        ops.matmul(right, ops.Transpose((0, 2, 1))(right)),
        ops.matmul(ops.Transpose((0, 2, 1))(right), case.input(OTHER, 50)),
        ops.matmul(case.input(LENGTH, 3000), case.weight(3000, 49, scale=0.02)),
        ops.matmul(case.input(LENGTH, 3, dtype=INT64), case.input(BATCH, 3, 4, dtype=INT64)),
        ops.matmul(case.input(LENGTH, BATCH), case.input(BATCH, 5)),
    ]


def thin_products(case):
    """A few rows or columns, against a matrix that lies either way."""
    table, wide = case.input(2, LENGTH, 37), case.input(OTHER, 1100)
    turned = ops.Transpose((0, 2, 1))(table)
    return [
        ops.matmul(case.input(BATCH, 1, 3, 37), turned),
        ops.matmul(case.input(1, OTHER), wide),
        ops.matmul(table, case.input(37, 1)),
        ops.matmul(turned, case.input(LENGTH, 4)),
    ]


def linear_layers(case):
    shapes = [(1, 9), (3, 2), (33, 47), (128, 96), (312, 130), (7000, 64)]
    outputs = [case.linear(case.input(BATCH, LENGTH, depth), columns) for depth, columns in shapes]
    return [*outputs, case.linear(case.input(70), 20), case.linear(ops.Transpose((1, 0))(case.input(40, LENGTH)), 8)]


def weights_stored_in_another_order(case):
    """As folding a transpose leaves them."""

    def turned(*shape):
        return constant(np.asfortranarray(case.weight(*shape, scale=0.1).load()))

    x = case.input(BATCH, 3, LENGTH, 32)
    return [
        ops.Linear()(x, turned(20, 32), case.weight(20)),
        ops.Conv(window=window(x, SAME_3))(x, turned(32, 3, 3, 32), case.weight(32)),
        ops.Conv(window=window(x, SAME_3), groups=32)(x, turned(32, 3, 3, 1), case.weight(32)),
        ops.add(x, turned(3, 1, 32)),
    ]


def linear_epilogues(case):
    x = case.input(BATCH, LENGTH, 75)
    normal = case.norm(x)
    hidden = ops.Gelu()(case.linear(normal, 150))
    gated = ops.mul(case.linear(normal, 75), ops.tanh(case.linear(normal, 75)))
    residual = ops.add(case.linear(hidden, 75), normal)
    turned = ops.Transpose((1, 0))(case.input(75, LENGTH))
    scaled = ops.add(ops.mul(case.linear(gated, 75), case.input(BATCH, 1, 1)), turned)
    doubled = ops.neg(x)
    return [case.linear(case.norm(residual), 5), scaled, ops.neg(case.norm(ops.add(doubled, case.linear(doubled, 75))))]


def attention(case):
    outputs = []
    for heads, width, value_width in (3, 32, 32), (1, 26, 7), (2, 64, 80):
        query, key = case.input(BATCH, heads, LENGTH, width), case.input(BATCH, heads, OTHER, width)
        outputs.append(
            ops.Attention(width**-0.5)(query, key, case.linear(case.input(BATCH, heads, OTHER, 9), value_width))
        )
    return outputs


def masked_attention(case):
    merged = ops.Reshape((BATCH, LENGTH, 6, 16))(case.linear(case.input(BATCH, LENGTH, 40), 96))
    parts = [ops.Transpose((0, 2, 1, 3))(ops.Slice(2, start, 2)(merged)) for start in (0, 2, 4)]
    masks = [
        case.choice([0, LOWEST], BATCH, 1, 1, LENGTH),
        case.input(1, 2, LENGTH, LENGTH),
        case.input(BATCH, 1, LENGTH, 1),
        ops.Transpose((0, 1, 3, 2))(case.choice([0, 0, -1e4], 1, 1, LENGTH, LENGTH)),
    ]
    guarded = ops.Attention(0.3, zero_nan=True)(*parts, case.choice([0, -np.inf], BATCH, 1, LENGTH, LENGTH))
    return [*(ops.Attention(0.25)(*parts, mask) for mask in masks), guarded]


def attention_with_hidden_keys(case):
    """The last key and every third hold what a cache may before it is written. Masks differ by key, query or both."""

    def is_hidden(keys):
        return (np.arange(keys) % 3 == 1) | (np.arange(keys) == keys - 1)

    def keys_and_garbage(shape):
        garbage = case.rng.choice([np.nan, np.inf, -np.inf, 1e38], (*shape[:-1], 1))
        return np.where(is_hidden(shape[2])[:, None], garbage, case.rng.standard_normal(shape))

    def kept(*shape):
        return case.input(*shape, dtype=BOOL, fill=lambda shape: (case.rng.random(shape) < 0.8) & ~is_hidden(shape[3]))

    key, value = case.input(BATCH, 2, LENGTH, 8, fill=keys_and_garbage), case.input(BATCH, 2, LENGTH, 8)
    query, one = case.input(BATCH, 2, LENGTH, 8), case.input(BATCH, 2, 1, 8)
    by_key, by_query, bias = kept(BATCH, 1, 1, LENGTH), kept(1, 1, LENGTH, LENGTH), case.input(1, 2, LENGTH, LENGTH)
    turned = ops.Transpose((0, 1, 3, 2))(case.choice([False, True], 1, 1, LENGTH, LENGTH, dtype=BOOL))
    return [
        ops.Attention(0.3, fills=(float(LOWEST),))(query, key, value, by_key),
        ops.Attention(0.3, zero_nan=True, fills=(None, -np.inf))(query, key, value, bias, by_query),
        *(ops.Attention(0.3, fills=(-np.inf,), zero_masked_rows=True)(x, key, value, by_key) for x in (query, one)),
        ops.Attention(0.3, fills=(-1.0, None, -2.0))(query, key, value, by_query, bias, turned),
        ops.Attention(0.3, fills=(-3.0, None))(one, key, value, by_key, case.input(1, 2, 1, LENGTH)),
    ]


def attention_to_a_past(case):
    """Few queries, as in a decoder's step, and heads that share their keys."""
    query, past = case.input(2, 3, BATCH, 24), case.input(2, 3, LENGTH, 9)
    key, value = case.linear(past, 24), case.linear(past, 20)
    strided = ops.Transpose((0, 1, 3, 2))(case.input(1, 1, LENGTH, BATCH))
    repeated = [repeat_each(x, 1, 2) for x in (key, value)]
    return [
        ops.Attention(0.2)(query, key, value, strided),
        ops.Attention(0.2)(case.input(2, 6, OTHER, 24), *repeated, case.input(1, 6, 1, LENGTH)),
        ops.Attention(0.2)(case.input(2, 3, 1, 24), key, value, case.choice([0, LOWEST], 2, 1, 1, LENGTH)),
        ops.Attention(0.2, zero_nan=True)(case.input(2, 3, 4, 24), key, value, case.choice([0, -np.inf], 2, 3, 4, 1)),
    ]


def sums_of_nothing(case):
    """Each is zero when the batch is empty."""
    key = case.input(1, 2, BATCH, 8)
    return [ops.Attention(0.3)(case.input(1, 2, LENGTH, 8), key, key), ops.matmul(case.input(3, 0), case.input(0, 5))]


def layers_with_no_channels(case):
    none_in = ops.Linear()(ops.Reshape((5, 0))(case.input(3, 0)), case.weight(4, 0), case.weight(4))
    return [none_in, ops.neg(ops.Reshape((5, 0))(case.linear(case.input(3, 4), 0)))]


def attention_with_no_queries(case):
    key = case.input(1, 2, LENGTH, 8)
    return [ops.Attention(0.3)(case.input(1, 2, queries, 8), key, key) for queries in (0, BATCH)]


def size_halved_many_times(case):
    x = case.input(LENGTH)
    for _ in range(70):
        x = ops.Slice(0, 0, (x.shape[0] + 1) // 2)(x)
    return [x]


def window(x, *slides):
    """Each axis is (kernel size, stride, dilation, padding before, padding after)."""
    return ops.Window(*(
        ops.WindowAxis((side + before + after - (size - 1) * gap - 1) // stride + 1, size, stride, gap, before)
        for side, (size, stride, gap, before, after) in zip(x.shape[1:3], slides * 2, strict=False)
    ))  # fmt: skip


SAME_3, HALVING_3, SAME_5, HALVING_7 = (3, 1, 1, 1, 1), (3, 2, 1, 1, 1), (5, 1, 1, 2, 2), (7, 2, 1, 3, 3)
ONE, DILATED, LOPSIDED, LONG = (1, 1, 1, 0, 0), (3, 1, 4, 4, 4), (2, 3, 1, 0, 4), (11, 1, 1, 10, 0)


def convolutions(case):
    colours = ops.Transpose((0, 2, 3, 1))(case.input(BATCH, 3, OTHER, LENGTH))
    x, wide = case.input(BATCH, OTHER, LENGTH, 12), case.input(BATCH, 5, OTHER, 37)
    middle = ops.maximum(case.conv(wide, 50, SAME_3), 0)
    block = ops.add(case.conv(middle, 37, SAME_3), wide)
    return [
        case.conv(colours, 40, HALVING_7),
        case.conv(colours, 7, HALVING_3),
        case.conv(colours, 5, DILATED, LONG),
        case.conv(x, 7, DILATED, LOPSIDED),
        case.conv(x, 24, HALVING_3, groups=3),
        case.conv(x, 24, ONE, LONG, groups=12),
        case.conv(block, 64, (3, 1, 1, 2, 0)),
        ops.neg(ops.Concat(3)(middle, wide, block, middle)),
        case.conv(case.input(1, 3, 4, 320), 330, SAME_3),
        case.conv(case.input(BATCH, OTHER, LENGTH, 48), 48, SAME_5, DILATED, groups=2),
    ]


def depthwise_and_pools(case):
    x = case.input(BATCH, OTHER, LENGTH, 70)
    slides = [(SAME_3,), (HALVING_7, SAME_5), (DILATED, LOPSIDED), (ONE, LONG)]
    pools = [ops.Pool(combine, window(x, *pair))(x) for combine in (ops.add, ops.maximum) for pair in slides]
    pixels = case.choice(range(256), 1, OTHER, LENGTH, 3, dtype=np.uint8)
    return [
        *(ops.add(ops.tanh(case.conv(x, 70, *pair, groups=70)), case.input(70)) for pair in slides),
        *pools,
        ops.Pool(ops.maximum, window(pixels, HALVING_3))(pixels),
        case.linear(ops.mul(x, case.input(BATCH, 1, 1, 70)), 72),
        case.conv(ops.Slice(3, 5, 1)(x), 1, ONE, LONG),
    ]


def blocks_too_large_for_the_cache(case):
    x = case.conv(case.input(BATCH, LENGTH, OTHER, 3), 8, SAME_3)
    wide = ops.maximum(case.conv(ops.tanh(case.linear(x, 40)), 40, SAME_5, groups=40), case.input(40))
    residual = ops.add(case.linear(wide, 8), x)
    deep = case.conv(case.conv(case.conv(residual, 33, HALVING_3), 36, SAME_3), 36, LOPSIDED, groups=36)
    return [residual, case.linear(ops.Pool(ops.maximum, window(deep, HALVING_7))(deep), 5)]


def quantised_layers(case):
    def operands(x, *shape):
        return (
            x,
            constant(case.rng.choice([-128, -127, -3, 0, 127], shape), np.int8),
            constant(range(shape[0]), np.int32),
        )

    x, rows = (case.choice([0, 1, 128, 255], *shape, dtype=np.uint8) for shape in ((BATCH, 4, OTHER, 21), (LENGTH, 64)))
    return [
        ops.Linear()(*operands(rows, 50, 64)),
        ops.mul(ops.Cast(FLOAT32)(ops.Linear()(*operands(x, 5, 21))), 0.5),
        ops.Conv(window=window(x, HALVING_3), padding=131)(*operands(x, 18, 3, 3, 21)),
        ops.Conv(window=window(x, SAME_5), groups=21, padding=7)(*operands(x, 21, 5, 5, 1)),
    ]


def more_than_four_axes(case):
    x, ids = case.input(BATCH, 2, LENGTH, 3, 1, 4), case.choice(range(3), 2, OTHER, dtype=INT64)
    return [
        ops.Transpose((5, 0, 3, 4, 1, 2))(x),
        ops.mul(ops.add(x, case.weight(2, 1, 3, 5, 1)), 0.5),
        ops.where(ops.less(x, 0), case.input(LENGTH, 1, 1, 1), x),
        ops.Concat(3)(x, ops.Slice(3, 2, 2, -1)(x)),
        ops.Gather(3)(x, ids),
        ops.Reduce(ops.add, (1, 3))(x),
        ops.Softmax(3)(x),
        ops.mul(ops.sub(x, ops.mean(x, (3, 4, 5))), case.weight(1, 1, 1, 1)),
        ops.matmul(x, case.input(3, 4, OTHER)),
        case.norm(case.linear(x, 6)),
    ]


def activations(case):
    x = case.input(BATCH, OTHER, LENGTH, 6, fill=lambda shape: case.rng.uniform(-9, 9, shape))

    def clip(y, low, high):
        return ops.minimum(ops.maximum(y, low), high)

    shared, gate = case.linear(x, 6), clip(ops.add(ops.mul(x, 1 / 6), 0.5), 0, 1)
    layers = [case.conv(x, 6, (3, 1, dilation, 2, 2), groups=groups) for groups in (1, 2, 6) for dilation in (1, 2)]
    return [
        *(clip(layer, 0, 6) for layer in layers),
        *(clip(ops.sub(x, low), low, high) for low, high in ((-1, 1), (0, 1), (-2, 3))),
        ops.maximum(clip(case.linear(x, 5), -1, 1), 0),
        ops.maximum(shared, 0),
        shared,
        gate,
        ops.mul(x, gate),
        ops.div(x, ops.add(ops.exp(ops.neg(x)), 1)),
    ]


PRODUCT_CASES = [
    linear_layers,
    weights_stored_in_another_order,
    linear_epilogues,
    attention,
    masked_attention,
    attention_to_a_past,
    convolutions,
    blocks_too_large_for_the_cache,
]
"""These also run in lower precisions."""
CASES = [
    float_functions, float_functions_of_special_values, integer_functions, logic_and_casts, chains_with_shared_values,
    movement, long_rows, gathers, reductions, layer_norms, matrix_products, thin_products, depthwise_and_pools,
    quantised_layers, sums_of_nothing, layers_with_no_channels, attention_with_no_queries, size_halved_many_times,
    ops_that_no_backend_knows, sentence_poolings, attention_with_hidden_keys, *PRODUCT_CASES,
]  # fmt: skip
