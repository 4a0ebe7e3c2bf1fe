"""A model's signature: what it takes and returns, and the checks that a call must pass before generated code runs.

Python, C and JavaScript all work from this one record. The cache and the browser get it as JSON (`to_json`), and
`exporting/description.py` writes it as C tables. `Signature.bind`, `exporting/c/shapes.c` and the browser's
`runtime/signature.js` make the same checks, with the same messages.

A cached model starts without `palmtop.graph`, so only the functions that need a graph import it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from palmtop.errors import InputError
from palmtop.size_steps import SizeStep, evaluate_sizes

if TYPE_CHECKING:
    import numpy.typing as npt

    from palmtop.backends.lookups import StepBack, Table, Tensor
    from palmtop.graph import Array, Dim, DType, Graph


class InputSpec(NamedTuple):
    name: str
    dtype: DType
    shape: tuple[int | str, ...]  # a string is the name of a symbol
    default: int | None  # the value that fills the input when the caller leaves it out
    table_rows: int | None  # the number of rows of the smallest table that the input indexes

    def describe(self) -> str:
        return f"{self.name} ({self.dtype}, [{', '.join(map(str, self.shape))}])"


class OutputSpec(NamedTuple):
    """Only the name is known for a file that palmtop cannot import, and that a third-party engine runs as it is."""

    name: str
    type: str | None = None  # NumPy's name for it
    shape: tuple[int, ...] = ()  # indices into `Signature.sizes`


class Requirement(NamedTuple):
    """A symbol must equal a size that is computed from the symbols, such as `past + length` or `width // 32 * 32`."""

    symbol: str
    size: int  # an index into `Signature.sizes`
    rule: str  # for the error message: "a multiple of 32", or else the formula
    is_formula: bool  # if so, the message also gives the formula's value


class IndexCheck(NamedTuple):
    """Every value of an input must be a valid index into a table."""

    input: int  # an index into `Signature.inputs`
    table: str
    min_index: int  # negative if an index may count from the end
    rows: int


class Signature(NamedTuple):
    inputs: tuple[InputSpec, ...]
    limits: Mapping[str, tuple[int, int | None]]  # each symbol's min and max; this order numbers the symbols
    outputs: tuple[OutputSpec, ...]
    sizes: tuple[SizeStep, ...] = ()  # the steps that compute the outputs' shapes and the requirements
    requirements: tuple[Requirement, ...] = ()
    index_checks: tuple[IndexCheck, ...] = ()

    @staticmethod
    def of(graph: Graph) -> Signature:
        from palmtop.backends.lookups import graph_lookups, step_back_in_graph
        from palmtop.backends.size_table import SizeTable
        from palmtop.graph import Input, dims

        inputs: list[InputSpec] = []
        limits: dict[str, tuple[int, int | None]] = {}
        for node in graph.inputs:
            assert isinstance(node.op, Input)
            limits |= {symbol.name: (symbol.min, symbol.max) for symbol in map(dims.as_symbol, node.shape) if symbol}
            shape = tuple(dim if isinstance(dim, int) else str(dim) for dim in node.shape)
            inputs.append(InputSpec(node.op.name, node.dtype, shape, node.op.default, table_rows=None))

        sizes = SizeTable(limits)
        outputs = tuple(
            OutputSpec(name, node.dtype.name, tuple(map(sizes.size, node.shape)))
            for name, node in graph.outputs.items()
        )
        requirements = []
        for name, dim in graph.requirements.items():
            multiple = required_multiple(name, dim)
            rule = f"a multiple of {multiple}" if multiple else str(dim)
            requirements.append(Requirement(name, sizes.size(dim), rule, is_formula=not multiple))
        signature = Signature(tuple(inputs), limits, outputs, tuple(sizes.steps), tuple(requirements))
        return signature.with_lookups(graph.inputs, graph_lookups(graph), step_back_in_graph)

    def with_lookups(
        self, inputs: Sequence[Tensor], lookups: Iterable[tuple[Tensor, Table]], step_back: StepBack[Tensor]
    ) -> Signature:
        """This signature with the index checks and `table_rows` that follow from `lookups`: indices and their tables.

        An input gets a check only if all its values reach the table, since a model may slice invalid ones away.
        `table_rows` serves to generate valid inputs, so it also counts a table that only some of the values reach.
        """
        from palmtop.backends.lookups import Preserves, trace_indices

        specs = list(self.inputs)
        checks: list[IndexCheck] = []
        for indices, table in lookups:
            source = trace_indices(indices, Preserves.SOME_VALUES, step_back)
            if source not in inputs:
                continue
            position = inputs.index(source)
            spec = specs[position]
            if spec.table_rows is None or table.rows < spec.table_rows:
                specs[position] = spec._replace(table_rows=table.rows)
            if spec.dtype.kind in "iu" and trace_indices(indices, Preserves.ALL_VALUES, step_back) == source:
                checks.append(IndexCheck(position, table.name, table.min_index, table.rows))
        return self._replace(inputs=tuple(specs), index_checks=tuple(dict.fromkeys(checks)))

    def to_json(self) -> dict[str, Any]:
        return {
            "inputs": [
                {"name": x.name, "type": x.dtype.name, "shape": x.shape, "default": x.default, "rows": x.table_rows}
                for x in self.inputs
            ],
            "symbols": [{"name": name, "min": low, "max": high} for name, (low, high) in self.limits.items()],
            "outputs": [output._asdict() for output in self.outputs],
            "sizes": self.sizes,
            "requirements": [requirement._asdict() for requirement in self.requirements],
            "index_checks": [check._asdict() for check in self.index_checks],
        }

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> Signature:
        return Signature(
            inputs=tuple(
                InputSpec(x["name"], np.dtype(x["type"]), tuple(x["shape"]), x["default"], x["rows"])
                for x in stored["inputs"]
            ),
            limits={x["name"]: (x["min"], x["max"]) for x in stored["symbols"]},
            outputs=tuple(OutputSpec(x["name"], x["type"], tuple(x["shape"])) for x in stored["outputs"]),
            sizes=tuple(map(tuple, stored["sizes"])),
            requirements=tuple(Requirement(**x) for x in stored["requirements"]),
            index_checks=tuple(IndexCheck(**x) for x in stored["index_checks"]),
        )

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(output.name for output in self.outputs)

    def required_dims(self) -> dict[str, Dim]:
        """The requirements as `Graph.requirements` has them: the dimension that each constrained symbol must equal."""
        if not self.requirements:
            return {}
        from palmtop.backends.size_table import restore_dims

        restored = restore_dims(self.sizes, self.limits)
        return {requirement.symbol: restored[requirement.size] for requirement in self.requirements}

    def bind(self, given: Mapping[str, npt.ArrayLike]) -> tuple[list[Array], list[int]]:
        """Check a call's inputs. Returns them in order, as dense arrays of the declared types, and each symbol's value.

        It does not check indices: see `check_indices`.
        """
        if not isinstance(given, Mapping):
            raise InputError(f"Give the inputs as a dict of arrays by name. {self._expected()}")
        arrays: dict[str, Array] = {}
        symbols: dict[str, int] = {}
        for spec in self.inputs:
            if spec.name in given:
                arrays[spec.name] = _converted(spec, given[spec.name])
                self._match_shape(spec, arrays[spec.name].shape, symbols)
        if len(arrays) < len(given):
            unknown = next(name for name in given if name not in arrays)
            raise InputError(f"The model has no input called {unknown!r}. {self._expected()}")
        ordered = [arrays[spec.name] if spec.name in arrays else self._default(spec, symbols) for spec in self.inputs]
        values = [symbols[name] for name in self.limits]
        self._check_sizes(evaluate_sizes(self.sizes, values), symbols)
        return ordered, values

    def check_indices(self, inputs: Sequence[Array]) -> None:
        """Refuse an index outside its table, for an engine that would not. palmtop's kernels check as they gather."""
        for position, table, min_index, rows in self.index_checks:
            if inputs[position].size:
                for value in inputs[position].min(), inputs[position].max():
                    if not min_index <= value < rows:
                        raise index_error(self.inputs[position].name, table, value=value, rows=rows)

    def _match_shape(self, spec: InputSpec, shape: tuple[int, ...], symbols: dict[str, int]) -> None:
        """Check an input's shape, and add the symbols that it is the first to give to `symbols`."""
        if len(shape) != len(spec.shape):
            raise _shape_error(spec, shape)
        for dim, size in zip(spec.shape, shape, strict=True):
            if isinstance(dim, int):
                if dim != size:
                    raise _shape_error(spec, shape)
                continue
            low, high = self.limits[dim]
            if symbols.setdefault(dim, size) != size:
                problem = f"it is already {symbols[dim]}. Make them equal"
            elif size < low:
                problem = f"the model takes at least {low}"
            elif high is not None and size > high:
                problem = f"the model takes at most {high}. Truncate or split the input"
            else:
                continue
            raise InputError(f"{spec.name} has a {dim} of {size}, but {problem}.")

    def _default(self, spec: InputSpec, symbols: Mapping[str, int]) -> Array:
        if spec.default is None or any(isinstance(dim, str) and dim not in symbols for dim in spec.shape):
            raise InputError(f"The input {spec.name} is missing. {self._expected()}")
        return np.full([symbols[dim] if isinstance(dim, str) else dim for dim in spec.shape], spec.default, spec.dtype)

    def _check_sizes(self, sizes: Sequence[int], symbols: Mapping[str, int]) -> None:
        for name, size, rule, is_formula in self.requirements:
            if sizes[size] != symbols[name]:
                wanted = f"{rule}, which is {sizes[size]}" if is_formula else rule
                raise InputError(
                    f"The inputs have a {name} of {symbols[name]}, but the model takes {wanted}. Pad or crop them."
                )
        for output in self.outputs:
            for size in output.shape:
                if sizes[size] < 0:
                    raise InputError(f"The inputs are too small to give {output.name}.")

    def _expected(self) -> str:
        return f"The model takes: {', '.join(spec.describe() for spec in self.inputs) or 'no inputs'}."


_LastCall: TypeAlias = "tuple[list[tuple[int, str, DType, tuple[int, ...]]], list[Any], list[int]]"
"""The position, name, type and shape of each given input; the defaults of the other inputs; the symbols' values."""


class Binder:
    """`Signature.bind` with a fast path: dense arrays of the same types and shapes as last time need no more checks."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._last: _LastCall | None = None

    def bind(self, given: Mapping[str, npt.ArrayLike]) -> tuple[list[Array], list[int]]:
        last = self._last
        if last and type(given) is dict and len(given) == len(last[0]):
            expected, defaults, symbols = last
            arrays = defaults.copy()
            for position, name, dtype, shape in expected:
                array: Any = given.get(name)
                if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype:
                    break
                flags = array.flags
                if not (flags.c_contiguous and flags.aligned):
                    break
                arrays[position] = array
            else:
                return arrays, symbols

        arrays, symbols = self._signature.bind(given)
        specs = self._signature.inputs
        expected = [(i, spec.name, spec.dtype, arrays[i].shape) for i, spec in enumerate(specs) if spec.name in given]
        defaults = [None if spec.name in given else array for spec, array in zip(specs, arrays, strict=True)]
        self._last = expected, defaults, symbols
        return arrays, symbols


def index_error(indices: str, table: str, *, value: int, rows: int) -> InputError:
    """The error for an index outside a table. Either name may be empty."""
    where = f"{indices} holds" if indices else "The inputs lead to the index"
    return InputError(
        f"{where} {value}, but the table{f' {table}' if table else ''} has rows 0 to {rows - 1}. "
        "Check that the inputs were made for this model, with its own tokenizer."
    )


def required_multiple(name: str, dim: Dim) -> int | None:
    """The number that the symbol `name` must be a multiple of, if that is all that its requirement `dim` says."""
    from palmtop.graph import dims

    multiple = dim.terms[0][1] if isinstance(dim, dims.Expr) else 1
    unlimited = dims.symbol(name, 0)
    return multiple if dims.substitute(dim, {name: unlimited}) == unlimited // multiple * multiple else None


def _shape_error(spec: InputSpec, shape: tuple[int, ...]) -> InputError:
    return InputError(f"{spec.name} has shape {list(shape)}, but the model takes {spec.describe()}.")


def _converted(spec: InputSpec, given: npt.ArrayLike) -> Array:
    """A dense, aligned array of the declared type. Floats may be rounded, but an integer never changes."""
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{spec.name} is not an array with rows of one length: {error}") from None
    if array.dtype != spec.dtype:
        takes_floats = spec.dtype.kind == "f"
        if array.size and array.dtype.kind not in ("biuf" if takes_floats else "biu"):
            raise InputError(f"{spec.name} holds {array.dtype} values, but the model takes {spec.dtype}. Convert it.")
        original = array
        array = original.astype(spec.dtype)
        if not takes_floats:
            changed = original[original != array]
            if changed.size:
                raise InputError(f"{spec.name} holds {changed[0]}, which does not fit the model's {spec.dtype}.")
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()
