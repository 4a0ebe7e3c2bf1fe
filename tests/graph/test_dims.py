"""Symbolic dimensions against Python's own integers, on random expressions."""

import operator

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from palmtop.graph import dims, symbol

SYMBOLS = {"batch": symbol("batch", min=0), "tokens": symbol("tokens", max=12), "width": symbol("width", min=3)}
ON_NUMBERS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod")}
ON_DIMS = ON_NUMBERS | {"min": dims.minimum, "max": dims.maximum}
ON_NUMBERS |= {"min": min, "max": max}

trees = st.recursive(
    st.sampled_from(list(SYMBOLS)) | st.integers(-6, 8),
    lambda operands: st.tuples(st.sampled_from(list(ON_DIMS)), operands, operands),
    max_leaves=8,
)
sizes = st.fixed_dictionaries({"batch": st.integers(0, 9), "tokens": st.integers(1, 12), "width": st.integers(3, 99)})
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def compute(tree, leaves, functions):
    if isinstance(tree, tuple):
        return functions[tree[0]](*(compute(operand, leaves, functions) for operand in tree[1:]))
    return leaves.get(tree, tree)


def dim_and_value(tree, sizes):
    try:
        value = compute(tree, sizes, ON_NUMBERS)
    except ZeroDivisionError:
        assume(False)
    return compute(tree, SYMBOLS, ON_DIMS), value


@seeded
@given(trees, sizes)
def test_simplifying_keeps_the_value(tree, sizes):
    dim, value = dim_and_value(tree, sizes)
    assert dims.evaluate(dim, sizes) == value


@seeded
@given(trees, sizes)
def test_bounds_hold(tree, sizes):
    dim, value = dim_and_value(tree, sizes)
    low, high = dims.bounds(dim)
    assert low <= value <= high


@seeded
@given(trees, trees, trees, sizes)
def test_equal_polynomials_compare_equal(first, second, third, sizes):
    a, b, c = (dim_and_value(tree, sizes)[0] for tree in (first, second, third))
    assert (a + b) * c == c * b + a * c
    assert hash(a * b) == hash(b * a)
    assert a + b - b - a == 0


def test_what_reshapes_and_slices_rely_on():
    batch, tokens, _ = SYMBOLS.values()
    assert batch * tokens * 768 // (batch * 64) == 12 * tokens
    assert tokens * 64 % 16 == 0
    assert dims.minimum(tokens, 12) == tokens
    assert dims.minimum(tokens, 11) != tokens
    assert dims.maximum(tokens - 1, 0) == tokens - 1
    assert dims.round_up(16 * tokens, 8) == 16 * tokens


def test_a_size_after_many_uneven_strides():
    """Each quotient holds the one before, so looking at any of them twice would never finish."""
    dim, value = SYMBOLS["width"], 1000
    for _ in range(40):
        dim, value = (dim + 2) // 3 * 2, (value + 2) // 3 * 2
    assert dims.evaluate(dim, {"width": 1000}) == value
    assert dims.at_most(2, dim)


def test_only_a_bare_symbol_is_a_symbol():
    tokens = SYMBOLS["tokens"]
    assert dims.as_symbol(tokens + 1 - 1) == dims.Symbol("tokens", 1, 12)
    assert [dims.as_symbol(dim) for dim in (1, tokens + 1, 2 * tokens, tokens * tokens)] == [None] * 4
