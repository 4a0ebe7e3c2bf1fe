"""What a model takes and gives, and the checks that stand between a caller's arrays and generated code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from palmtop.errors import InputError

if TYPE_CHECKING:
    import numpy.typing as npt

    from palmtop.graph import Array, Dim, DType, Graph, Node


_Binding: TypeAlias = "tuple[list[tuple[int, str, DType, tuple[int, ...]]], list[Any], list[int]]"
"""The place, name, type and shape of each given input; the defaults of the others; the sizes."""


class InputSpec(NamedTuple):
    name: str
    dtype: DType
    shape: tuple[int | str, ...]  # a string is a symbol
    default: int | None  # fills the input when it is left out
    table_rows: int | None  # of the smallest table that it indexes

    def describe(self) -> str:
        return f"{self.name} ({self.dtype}, [{', '.join(map(str, self.shape))}])"


class Signature(NamedTuple):
    inputs: tuple[InputSpec, ...]
    limits: Mapping[str, tuple[int, int | None]]  # the least and the most that each symbol may be
    output_names: tuple[str, ...]
    requirements: Mapping[str, Dim]  # as in `Graph`

    @staticmethod
    def of(graph: Graph) -> Signature:
        from palmtop.graph import Input, dims

        specs: list[InputSpec] = []
        limits: dict[str, tuple[int, int | None]] = {}
        for node in graph.inputs:
            assert isinstance(node.op, Input)
            limits |= {x.name: (x.min, x.max) for x in map(dims.as_symbol, node.shape) if x}
            shape = tuple(dim if isinstance(dim, int) else str(dim) for dim in node.shape)
            specs.append(InputSpec(node.op.name, node.dtype, shape, node.op.default, _table_rows(graph, node)))
        return Signature(tuple(specs), limits, tuple(graph.outputs), graph.requirements)

    def to_json(self) -> Any:
        from palmtop.graph import dims

        inputs = [[spec.name, spec.dtype.name, *spec[2:]] for spec in self.inputs]
        requirements = {name: dims.to_json(dim) for name, dim in self.requirements.items()}
        return [inputs, self.limits, self.output_names, requirements]

    @staticmethod
    def from_json(stored: Any) -> Signature:
        inputs, limits, output_names, requirements = stored
        specs = tuple(InputSpec(name, np.dtype(dtype), tuple(shape), *rest) for name, dtype, shape, *rest in inputs)
        limits = {name: (least, most) for name, (least, most) in limits.items()}
        if requirements:  # few models have any, and the others start without importing the graph
            from palmtop.graph import dims

            requirements = {name: dims.from_json(dim) for name, dim in requirements.items()}
        return Signature(specs, limits, tuple(output_names), requirements)

    def bind(self, given: Mapping[str, npt.ArrayLike]) -> tuple[list[Array], list[int]]:
        """Dense arrays of the declared types, in order, and the value of each symbol."""
        if not isinstance(given, Mapping):
            raise InputError(f"Give the inputs as a dict of arrays by name. {self._expected()}")
        arrays: dict[str, Array] = {}
        sizes: dict[str, int] = {}
        for spec in self.inputs:
            if spec.name in given:
                arrays[spec.name] = _converted(spec, given[spec.name])
                self._match_shape(spec, arrays[spec.name].shape, sizes)
        if len(arrays) < len(given):
            unknown = next(name for name in given if name not in arrays)
            raise InputError(f"The model has no input called {unknown!r}. {self._expected()}")
        ordered = [arrays[spec.name] if spec.name in arrays else self._default(spec, sizes) for spec in self.inputs]
        for name, dim in self.requirements.items():
            _check_requirement(name, dim, sizes)
        return ordered, [sizes[name] for name in self.limits]

    def _match_shape(self, spec: InputSpec, shape: tuple[int, ...], sizes: dict[str, int]) -> None:
        fits = len(shape) == len(spec.shape)
        for dim, size in zip(spec.shape, shape if fits else (), strict=False):
            if isinstance(dim, int):
                fits &= dim == size
            elif sizes.setdefault(dim, size) != size:
                raise InputError(
                    f"{spec.name} has shape {list(shape)}, but {dim} is already {sizes[dim]}. Make them equal."
                )
            elif not self.limits[dim][0] <= size <= (self.limits[dim][1] or size):
                least, most = self.limits[dim]
                remedy = f"at least {least}" if size < least else f"at most {most}. Truncate or split the input"
                raise InputError(f"{spec.name} has a {dim} of {size}, but the model takes {remedy}.")
        if not fits:
            raise InputError(f"{spec.name} has shape {list(shape)}, but the model takes {spec.describe()}.")

    def _default(self, spec: InputSpec, sizes: Mapping[str, int]) -> Array:
        if spec.default is None or any(isinstance(dim, str) and dim not in sizes for dim in spec.shape):
            raise InputError(f"The input {spec.name} is missing. {self._expected()}")
        return np.full([sizes[dim] if isinstance(dim, str) else dim for dim in spec.shape], spec.default, spec.dtype)

    def _expected(self) -> str:
        return f"The model takes: {', '.join(spec.describe() for spec in self.inputs) or 'no inputs'}."


class Binder:
    """`Signature.bind` for repeated calls. Arrays just like the last ones, which needed no conversion, pass at once."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._last: _Binding | None = None

    def bind(self, given: Mapping[str, npt.ArrayLike]) -> tuple[list[Array], list[int]]:
        if (last := self._last) and type(given) is dict and len(given) == len(last[0]):
            arrays = last[1].copy()
            for place, name, dtype, shape in last[0]:
                array: Any = given.get(name)
                if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype:
                    break
                if not ((flags := array.flags).c_contiguous and flags.aligned):
                    break
                arrays[place] = array
            else:
                return arrays, last[2]
        arrays, sizes = self._signature.bind(given)
        specs = self._signature.inputs
        forms = [(i, spec.name, spec.dtype, arrays[i].shape) for i, spec in enumerate(specs) if spec.name in given]
        self._last = forms, [None if spec.name in given else x for spec, x in zip(specs, arrays, strict=True)], sizes
        return arrays, sizes


def index_error(indices: str, table: str, *, value: int, rows: int) -> InputError:
    where = f"{indices} holds" if indices else "The inputs lead to the index"
    return InputError(
        f"{where} {value}, but the table{f' {table}' if table else ''} has rows 0 to {rows - 1}. "
        "Check that the inputs were made for this model, with its own tokenizer."
    )


def required_multiple(name: str, dim: Dim) -> int | None:
    """The number that a symbol must be a multiple of, if that is all its requirement says."""
    from palmtop.graph import dims

    step = dim.terms[0][1] if isinstance(dim, dims.Expr) else 1
    return step if dims.from_json(dims.to_json(dim)) == dims.symbol(name, 0) // step * step else None


def requirement_rule(name: str, dim: Dim) -> str:
    return f"a multiple of {step}" if (step := required_multiple(name, dim)) else str(dim)


def _check_requirement(name: str, dim: Dim, sizes: Mapping[str, int]) -> None:
    from palmtop.graph import dims

    if (needed := dims.evaluate(dim, sizes)) != sizes[name]:
        rule = requirement_rule(name, dim) + ("" if required_multiple(name, dim) else f", which is {needed}")
        raise InputError(f"The inputs have a {name} of {sizes[name]}, but the model takes {rule}. Pad or crop them.")


def _converted(spec: InputSpec, given: npt.ArrayLike) -> Array:
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{spec.name} is not an array with rows of one length: {error}") from None
    if array.dtype != spec.dtype:
        if array.size and array.dtype.kind not in ("biuf" if spec.dtype.kind == "f" else "biu"):
            raise InputError(f"{spec.name} holds {array.dtype} values, but the model takes {spec.dtype}. Convert it.")
        original, array = array, array.astype(spec.dtype)
        if spec.dtype.kind != "f" and (changed := original[original != array]).size:
            raise InputError(f"{spec.name} holds {changed[0]}, which does not fit the model's {spec.dtype}.")
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def _table_rows(graph: Graph, source: Node) -> int | None:
    from palmtop.graph import ops

    rows, pending = [], [source]
    while pending:
        node = pending.pop()
        for user in graph.users[node]:
            if isinstance(user.op, ops.Gather) and user.inputs[1] is node:
                rows.append(user.inputs[0].shape[user.op.axis])
            elif isinstance(user.op, (*ops.VIEWS, ops.Cast)):
                pending.append(user)
    return min((count for count in rows if isinstance(count, int)), default=None)
