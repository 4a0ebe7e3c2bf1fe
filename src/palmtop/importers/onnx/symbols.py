"""The sizes of a model's inputs, and what its ops reveal about them.

A file rarely says that two inputs are equally long, or that a table limits their length. That shows only when an op
needs two sizes to be equal. Every fact learnt narrows the inputs that the model accepts, and inputs are checked on
each run, so a fact can lead to a refusal but never to a wrong answer.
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
PLACEHOLDER_NAMES = (None, "", "?", "None")
LARGEST_SIZE = 2**31
LARGEST_STEP = 4096

Fact: TypeAlias = Mapping[str, Dim]
"""What some symbols, given by name, turn out to be."""


class InputSizes:
    def __init__(self, inputs: Sequence[ir.Value]) -> None:
        self._inputs = inputs
        self._declared = [_declared_shape(value) for value in inputs]
        named = [(dim, axis) for shape in self._declared for axis, dim in enumerate(shape) if isinstance(dim, str)]
        inner = {name for name, axis in named if axis and "past" not in name}  # a decoder's cache starts empty
        self.known: dict[str, Dim] = {name: dims.symbol(name, min=int(name in inner)) for name, _ in named}
        self._share_batch()

    def _share_batch(self) -> None:
        """A mask has a row for each row of ids. No op says so, because transformers reads the mask with a gather."""
        for name in INPUT_DEFAULTS:
            batches = [node.shape[0] for node in self.inputs() if node.name in ("input_ids", name) and node.rank == 2]
            if len(batches) == 2:
                self.learn(*batches)

    def inputs(self) -> list[Node]:
        """The model's inputs, under all that is known so far."""
        shapes = [tuple(self._plain(dim) if isinstance(dim, str) else dim for dim in shape) for shape in self._declared]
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

    def _plain(self, name: str) -> Dim:
        """An input's size is a number or a symbol, even if it is known to be more than that."""
        size = self.known[name]
        if isinstance(size, int) or dims.as_symbol(size):
            return size
        own = next((symbol for symbol in symbols_in(size) if symbol.name == name), Symbol(name, min=0))
        return dims.symbol(name, own.min, own.max)

    def requirements(self) -> dict[str, Dim]:
        return {name: size for name, size in self.known.items() if size != self._plain(name)}

    def as_required(self, inputs: Sequence[Node]) -> Iterator[Node]:
        """Each input whole, but with the sizes that it is required to have in its shape."""
        requirements = self.requirements()
        for node, declared in zip(inputs, self._declared, strict=True):
            for axis, name in enumerate(declared):
                if isinstance(name, str) and name in requirements:
                    node = ops.Slice(axis, 0, requirements[name])(node)
            yield node

    def learn(self, left: Dim, right: Dim) -> bool:
        """Narrow the sizes so that `left` equals `right`. False if no simple fact does that."""
        for fact in self._candidates(left - right):
            if dims.substitute(left - right, fact) == 0 or _makes_one(left, fact) or _makes_one(right, fact):
                self.known = {name: dims.substitute(dim, fact) for name, dim in self.known.items()}
                return True
        return False

    def _candidates(self, difference: Dim) -> Iterator[Fact]:
        """Facts worth trying, those that rule out least first."""
        order = list(self.known)
        symbols = sorted(symbols_in(difference), key=lambda symbol: order.index(symbol.name))
        merges = [fact for pair in itertools.combinations(symbols, 2) if (fact := _merged(*pair))]
        yield from _limits(difference)
        yield from merges
        for merge in merges:
            for limit in _limits(dims.substitute(difference, merge)):
                yield {**limit, **{name: dims.substitute(dim, limit) for name, dim in merge.items()}}
        yield from _fixed_values(difference)
        yield from _multiples(difference, symbols[::-1])
        yield from _single_places(difference)
        yield from _solutions(difference)


def _declared_shape(value: ir.Value) -> list[int | str]:
    if not isinstance(value.type, ir.TensorType):
        raise UnsupportedError(f"input {value.name!r} is not a tensor, and palmtop takes only tensors")
    if value.shape is None:
        raise ModelError(f"input {value.name!r} has no shape. Export the model with one; its sizes may be dynamic.")
    sizes = (dim if isinstance(dim, int) else dim.value for dim in value.shape)
    return [
        f"{value.name}_{axis}" if size is None or size in PLACEHOLDER_NAMES or str(size).startswith("-") else size
        for axis, size in enumerate(sizes)
    ]


def _merged(kept: Symbol, other: Symbol) -> Fact:
    most = min((symbol.max for symbol in (kept, other) if symbol.max is not None), default=None)
    both = _as_dim(Symbol(kept.name, max(kept.min, other.min), most))
    return {} if both is None else {kept.name: both, other.name: both}


def _limits(difference: Dim) -> Iterator[Fact]:
    """For each `min` or `max` that switches sides at one value of one symbol: the symbol kept to either side."""
    for call in atoms_in(difference):
        if not isinstance(call, Call) or call.function not in ("min", "max"):
            continue
        gap = call.left - call.right
        for symbol in symbols_in(gap):
            for turn in _turns(gap, symbol):
                for narrowed in (replace(symbol, min=turn), replace(symbol, max=turn)):
                    if _is_narrower(narrowed, symbol) and (size := _as_dim(narrowed)):
                        yield {symbol.name: size}


def _turns(gap: Dim, symbol: Symbol) -> list[int]:
    """The first and last value of `symbol` at which `gap` is zero, or those on either side of where it crosses zero."""
    others = {other.name: max(other.min, 1) for other in symbols_in(gap)}

    def at(size: int) -> int:
        value: int = dims.evaluate(gap, others | {symbol.name: size})
        return value

    sizes, sign = range(1, LARGEST_SIZE), 1 if at(LARGEST_SIZE) > at(1) else -1
    first, beyond = (find(sizes, 0, key=lambda size: sign * at(size)) for find in (bisect_left, bisect_right))
    return [turn for turn in (first + 1, beyond) if turn < LARGEST_SIZE - 1]


def _fixed_values(difference: Dim) -> Iterator[Fact]:
    """For a difference such as `32*batch*length - 224*batch`: each symbol as 7."""
    if not isinstance(difference, Expr) or len(difference.terms) != 2:
        return
    if not any(isinstance(atom, Call) for atom in atoms_in(difference)):
        (_, factor), (_, rest) = difference.terms
        for symbol in symbols_in(difference):
            value = -rest // factor
            if value > 0 and _is_narrower(Symbol(symbol.name, value, value), symbol):
                yield {symbol.name: value}


def _multiples(difference: Dim, symbols: Sequence[Symbol]) -> Iterator[Fact]:
    """One symbol, or two such as a height and a width, as a multiple of a number that they are divided by."""
    calls = [atom for atom in atoms_in(difference) if isinstance(atom, Call) and atom.function == "floordiv"]
    period = math.lcm(*(call.right for call in calls if isinstance(call.right, int)))
    for step in (step for step in range(2, min(period, LARGEST_STEP) + 1) if period % step == 0):
        fact = {}
        for symbol in symbols:
            if size := _as_dim(replace(symbol, min=symbol.min + -symbol.min % step)):
                fact[symbol.name] = size // step * step
        yield from _one_or_two(fact)


def _single_places(difference: Dim) -> Iterator[Fact]:
    """Symbols kept to where a quotient is 1: a pool that is meant to cover the whole image."""
    fact = {}
    for call in atoms_in(difference):
        if isinstance(call, Call) and call.function == "floordiv" and isinstance(call.right, int):
            quotient = call.left // call.right
            for symbol in symbols_in(quotient):
                if len(turns := _turns(quotient - 1, symbol)) == 2:
                    narrowed = Symbol(symbol.name, max(symbol.min, turns[0]), turns[1])
                    if _is_narrower(narrowed, symbol) and (size := _as_dim(narrowed)):
                        fact[symbol.name] = size
    return _one_or_two(fact)


def _one_or_two(fact: Fact) -> Iterator[Fact]:
    return (dict(part) for count in (1, 2) for part in itertools.combinations(fact.items(), count))


def _solutions(difference: Dim) -> Iterator[Fact]:
    """One symbol as what the others make it, such as a mask as long as the cache and the new tokens together."""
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
    """Whether a lower limit shows `dim` to be 1, which broadcasts: `x[:1]` of a batch that is not empty."""
    only_limits = all(dims.as_symbol(size) for size in fact.values())
    return dim != 1 and only_limits and dims.substitute(dim, fact) == 1


def _is_narrower(new: Symbol, old: Symbol) -> bool:
    within_most = old.max is None or (new.max is not None and new.max <= old.max)
    return new != old and new.min >= old.min and within_most


def _as_dim(symbol: Symbol) -> Dim | None:
    """None if the symbol has no value left."""
    if symbol.max is not None and symbol.max <= symbol.min:
        return symbol.max if symbol.max == symbol.min else None
    return dims.symbol(symbol.name, symbol.min, symbol.max)
