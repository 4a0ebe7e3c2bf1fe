"""The symbolic sizes of a model's inputs, and what its ops reveal about them.

A file rarely says that two inputs are equally long, or that a table limits their length. That shows only when an op
needs two sizes to be equal. The importer then tries a series of simple "facts", such as "these two symbols are the
same" or "this symbol is at most 512", and adopts the first that makes the two sizes equal.

Every fact narrows the inputs that the model accepts, and inputs are checked on each run. So a fact that is too strict
can lead to an error, but never to a wrong answer.
"""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import onnx_ir as ir

from palmtop.errors import ModelError, UnsupportedError
from palmtop.graph import Dim, Input, Node, dims, ops
from palmtop.graph.dims import Call, Expr, Symbol, atoms_in, symbols_in
from palmtop.graph.limits import check_shape
from palmtop.importers.onnx.tensors import element_type

INPUT_DEFAULTS = {"attention_mask": 1, "token_type_ids": 0}
"""The inputs that a caller may leave out, and the value that each is then filled with."""
PLACEHOLDER_NAMES = (None, "", "?", "None")
"""Names that exporters give to unrelated dynamic axes. Each such axis gets a symbol of its own."""
MAX_SEARCHED_SIZE = 2**31
MAX_MULTIPLE = 4096

Fact: TypeAlias = Mapping[str, Dim]
"""A substitution for some symbols, by name. Each becomes a number, a narrower symbol, or an expression."""


class InputSizes:
    """What is known about the inputs' sizes. `known` maps each name in the file to its current expression."""

    def __init__(self, inputs: Sequence[ir.Value]) -> None:
        self._inputs = inputs
        self._declared = [_declared_shape(value) for value in inputs]
        named = [(dim, axis) for shape in self._declared for axis, dim in enumerate(shape) if isinstance(dim, str)]
        # A batch may be empty, and a decoder's cache starts empty. Every other axis has at least one element.
        never_empty = {name for name, axis in named if axis and "past" not in name}
        self.known: dict[str, Dim] = {name: dims.symbol(name, min=int(name in never_empty)) for name, _ in named}
        self._share_batch()

    def _share_batch(self) -> None:
        """Give the mask and the token types the same batch size as `input_ids`.

        No op reveals this for the mask, because transformers reads it with a gather.
        """
        for name in INPUT_DEFAULTS:
            batches = [node.shape[0] for node in self.inputs() if node.name in ("input_ids", name) and node.rank == 2]
            if len(batches) == 2:
                self.learn(*batches)

    def inputs(self) -> list[Node]:
        """Make the model's `Input` nodes, with the sizes that are known so far."""
        shapes = [
            tuple(self._input_dim(dim) if isinstance(dim, str) else dim for dim in shape) for shape in self._declared
        ]
        pairs = list(zip(self._inputs, shapes, strict=True))
        always_given = {dim for value, shape in pairs if value.name not in INPUT_DEFAULTS for dim in shape}
        nodes = []
        for value, shape in pairs:
            name = value.name or ""
            can_be_filled = all(isinstance(dim, int) or dim in always_given for dim in shape)
            default = INPUT_DEFAULTS.get(name) if can_be_filled else None
            try:
                check_shape(shape)
                nodes.append(Input(name, element_type(value.dtype or 0), shape, default)(name=name))
            except UnsupportedError as error:
                raise UnsupportedError(f"input {name!r}: {error}") from None
        return nodes

    def _input_dim(self, name: str) -> Dim:
        """The dimension that an `Input` has for a declared name, which must be a number or a plain symbol.

        If the size is known to be a more complex expression, it stays a symbol here, and `requirements` has the
        expression.
        """
        size = self.known[name]
        if isinstance(size, int) or dims.as_symbol(size):
            return size
        own = next((symbol for symbol in symbols_in(size) if symbol.name == name), Symbol(name, min=0))
        return dims.symbol(name, own.min, own.max)

    def requirements(self) -> dict[str, Dim]:
        """The expression that each symbol must equal, for `Graph.requirements`."""
        return {name: size for name, size in self.known.items() if size != self._input_dim(name)}

    def with_required_shapes(self, inputs: Sequence[Node]) -> Iterator[Node]:
        """Each input, with the required expressions in its shape. The slices that put them there keep every element."""
        requirements = self.requirements()
        for node, declared in zip(inputs, self._declared, strict=True):
            for axis, name in enumerate(declared):
                if isinstance(name, str) and name in requirements:
                    node = ops.Slice(axis, 0, requirements[name])(node)
            yield node

    def learn(self, left: Dim, right: Dim) -> bool:
        """Adopt a fact that makes `left` equal `right`, or lets one broadcast. Returns False if none is found."""
        for fact in self._candidate_facts(left - right):
            if dims.substitute(left - right, fact) == 0 or _makes_one(left, fact) or _makes_one(right, fact):
                self.known = {name: dims.substitute(dim, fact) for name, dim in self.known.items()}
                return True
        return False

    def _candidate_facts(self, difference: Dim) -> Iterator[Fact]:
        """Yield facts that may make `difference` zero, starting with those that rule out the fewest inputs."""
        order = list(self.known)
        symbols = sorted(symbols_in(difference), key=lambda symbol: order.index(symbol.name))
        merges = [fact for pair in itertools.combinations(symbols, 2) if (fact := _merge_fact(*pair))]
        yield from _range_facts(difference)
        yield from merges
        for merge in merges:
            for limit in _range_facts(dims.substitute(difference, merge)):
                yield {**limit, **{name: dims.substitute(dim, limit) for name, dim in merge.items()}}
        yield from _fixed_value_facts(difference)
        yield from _multiple_facts(difference, symbols[::-1])
        yield from _unit_quotient_facts(difference)
        yield from _dependent_size_facts(difference)


def _declared_shape(value: ir.Value) -> list[int | str]:
    """The input's shape as numbers and names. An axis with no usable name is named after the input and its position."""
    if not isinstance(value.type, ir.TensorType):
        raise UnsupportedError(f"input {value.name!r} is not a tensor, and palmtop takes only tensors")
    if value.shape is None:
        raise ModelError(f"input {value.name!r} has no shape. Export the model with one; its sizes may be dynamic.")
    sizes = (dim if isinstance(dim, int) else dim.value for dim in value.shape)
    return [
        f"{value.name}_{axis}" if size is None or size in PLACEHOLDER_NAMES or str(size).startswith("-") else size
        for axis, size in enumerate(sizes)
    ]


def _merge_fact(kept: Symbol, other: Symbol) -> Fact:
    """The fact that two symbols are the same, with the range that both allow. It is empty if the ranges do not meet."""
    shared_max = min((symbol.max for symbol in (kept, other) if symbol.max is not None), default=None)
    both = _as_dim(Symbol(kept.name, max(kept.min, other.min), shared_max))
    return {} if both is None else {kept.name: both, other.name: both}


def _range_facts(difference: Dim) -> Iterator[Fact]:
    """Yield limits on one symbol under which a `min` or `max` in `difference` always picks the same argument.

    For `min(length, 512)`, they are `length >= 512` and `length <= 512`.
    """
    for call in atoms_in(difference):
        if not isinstance(call, Call) or call.function not in ("min", "max"):
            continue
        gap = call.left - call.right
        for symbol in symbols_in(gap):
            for crossing in _zero_crossings(gap, symbol):
                for narrowed in (replace(symbol, min=crossing), replace(symbol, max=crossing)):
                    size = _as_dim(narrowed)
                    if size and _is_narrower(narrowed, symbol):
                        yield {symbol.name: size}


def _zero_crossings(gap: Dim, symbol: Symbol) -> list[int]:
    """The first and the last value of `symbol` at which `gap` is zero, with the other symbols at their smallest.

    If `gap` skips zero, these are the values just after and just before it does. The search is a bisection, which
    assumes that `gap` is monotonic. A wrong guess is harmless, because `learn` checks every fact.
    """
    others = {other.name: max(other.min, 1) for other in symbols_in(gap)}

    def gap_at(size: int) -> int:
        value: int = dims.evaluate(gap, others | {symbol.name: size})
        return value

    sign = 1 if gap_at(MAX_SEARCHED_SIZE) > gap_at(1) else -1
    sizes = range(1, MAX_SEARCHED_SIZE)  # The size at index `i` is `i + 1`.
    first = bisect_left(sizes, 0, key=lambda size: sign * gap_at(size)) + 1
    last = bisect_right(sizes, 0, key=lambda size: sign * gap_at(size))
    return [size for size in (first, last) if size < MAX_SEARCHED_SIZE - 1]


def _fixed_value_facts(difference: Dim) -> Iterator[Fact]:
    """Yield facts that fix one symbol. For `32*batch*length - 224*batch`, they are `batch == 7` and `length == 7`."""
    if not isinstance(difference, Expr) or len(difference.terms) != 2:
        return
    if not any(isinstance(atom, Call) for atom in atoms_in(difference)):
        (_, factor), (_, rest) = difference.terms
        for symbol in symbols_in(difference):
            value = -rest // factor
            if value > 0 and _is_narrower(Symbol(symbol.name, value, value), symbol):
                yield {symbol.name: value}


def _multiple_facts(difference: Dim, symbols: Sequence[Symbol]) -> Iterator[Fact]:
    """Yield facts that one symbol, or two such as a height and a width, are multiples of a number.

    The numbers tried are the factors of what `difference` divides by, such as the strides of an image model.
    """
    calls = [atom for atom in atoms_in(difference) if isinstance(atom, Call) and atom.function == "floordiv"]
    period = math.lcm(*(call.right for call in calls if isinstance(call.right, int)))
    for step in (step for step in range(2, min(period, MAX_MULTIPLE) + 1) if period % step == 0):
        fact = {}
        for symbol in symbols:
            first_multiple = symbol.min + -symbol.min % step
            if size := _as_dim(replace(symbol, min=first_multiple)):
                fact[symbol.name] = size // step * step
        yield from _singles_and_pairs(fact)


def _unit_quotient_facts(difference: Dim) -> Iterator[Fact]:
    """Yield limits on symbols under which a quotient is 1, as for a pool that is meant to cover the whole image."""
    fact = {}
    for call in atoms_in(difference):
        if not (isinstance(call, Call) and call.function == "floordiv" and isinstance(call.right, int)):
            continue
        quotient = call.left // call.right
        for symbol in symbols_in(quotient):
            crossings = _zero_crossings(quotient - 1, symbol)
            if len(crossings) != 2:
                continue
            first, last = crossings
            narrowed = Symbol(symbol.name, max(symbol.min, first), last)
            size = _as_dim(narrowed)
            if size and _is_narrower(narrowed, symbol):
                fact[symbol.name] = size
    return _singles_and_pairs(fact)


def _singles_and_pairs(fact: Fact) -> Iterator[Fact]:
    """Split a fact about many symbols into facts about each one, and then about each pair."""
    return (dict(part) for count in (1, 2) for part in itertools.combinations(fact.items(), count))


def _dependent_size_facts(difference: Dim) -> Iterator[Fact]:
    """Yield facts that solve for one symbol in terms of the others.

    For example, a decoder's mask is as long as its cache and the new tokens together.
    """
    calls = [atom for atom in atoms_in(difference) if isinstance(atom, Call)]
    if any(call.function in ("floordiv", "mod") and not isinstance(call.right, int) for call in calls):
        return
    for gap in (difference, *(call.left - call.right for call in calls if call.function in ("min", "max"))):
        for symbol in symbols_in(gap):
            dim = dims.symbol(symbol.name, symbol.min, symbol.max)
            for size in (dim - gap, dim + gap):
                if isinstance(size, Expr) and symbol not in symbols_in(size) and dims.at_most(0, size):
                    yield {symbol.name: size}


def _makes_one(dim: Dim, fact: Fact) -> bool:
    """Whether a fact that only limits ranges makes `dim` 1, which broadcasts to any size.

    For example, `x[:1]` has one row once the batch is known not to be empty.
    """
    only_limits = all(dims.as_symbol(size) for size in fact.values())
    return dim != 1 and only_limits and dims.substitute(dim, fact) == 1


def _is_narrower(new: Symbol, old: Symbol) -> bool:
    within_max = old.max is None or (new.max is not None and new.max <= old.max)
    return new != old and new.min >= old.min and within_max


def _as_dim(symbol: Symbol) -> Dim | None:
    """The symbol as a dimension. That is a number if its range has one value, and None if its range is empty."""
    if symbol.max is not None and symbol.max <= symbol.min:
        return symbol.max if symbol.max == symbol.min else None
    return dims.symbol(symbol.name, symbol.min, symbol.max)
