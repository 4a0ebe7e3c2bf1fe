"""Parses and selects the cases of `bench`. A name such as `conv2d:56x56x64,kernel=1` defines a case completely."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from palmtop.errors import SettingsError

BANDWIDTH = "bandwidth"
"""The group that has no cases. Selecting it measures only the device's limits."""
MAX_ELEMENTS = 1 << 28
"""The most elements that one tensor may have, which is 1 GB of fp32."""
# With these sizes every case moves at least 128 MB, which is far more than any cache holds.
_LARGE = "4096x4096"
_TALL = "8192x4096"


class CaseKind(NamedTuple):
    """An op that `bench` can time."""

    group: str
    form: str  # how its sizes are written
    default_sizes: tuple[str, ...] = (_LARGE,)
    options: tuple[str, ...] = ()


_CUBES = ("256x256x256", "512x512x512", "1024x1024x1024")
KINDS: Mapping[str, CaseKind] = {
    # BERT-base at 128 tokens: attention's scores for twelve heads, then its three shapes of linear layer.
    "matmul": CaseKind("matmul", "MxKxN", (*_CUBES, "128x64x128,batch=12"), ("batch",)),
    "linear": CaseKind("matmul", "MxKxN", (*_CUBES, "128x768x768", "128x768x3072", "128x3072x768")),
    "conv2d": CaseKind(
        "conv2d",
        "HxWxC",
        ("224x224x3,filters=64,kernel=7,stride=2", "112x112x64,filters=128,kernel=3"),
        ("filters", "kernel", "stride", "batch"),
    ),
    "depthwise": CaseKind("conv2d", "HxWxC", ("112x112x32,kernel=3",), ("kernel", "stride", "batch")),
    **dict.fromkeys(("add", "sub", "mul", "div"), CaseKind("elementwise", "SHAPE")),
    "sum": CaseKind("reduction", "SHAPE", (_TALL, f"{_TALL},axis=0", f"{_TALL},axis=1"), ("axis",)),
    **dict.fromkeys(("mean", "max", "min"), CaseKind("reduction", "SHAPE", (_TALL,), ("axis",))),
    **dict.fromkeys(("relu", "gelu", "swish", "tanh", "sigmoid"), CaseKind("activation", "SHAPE")),
}
GROUPS = (*dict.fromkeys(kind.group for kind in KINDS.values()), BANDWIDTH)


class Case(NamedTuple):
    op: str
    sizes: tuple[int, ...]
    options: tuple[tuple[str, int], ...] = ()

    @property
    def name(self) -> str:
        return f"{self.op}:{'x'.join(map(str, self.sizes))}" + "".join(f",{key}={n}" for key, n in self.options)

    @property
    def group(self) -> str:
        return KINDS[self.op].group

    def option(self, name: str, default: int) -> int:
        return dict(self.options).get(name, default)


def select_cases(names: Iterable[str]) -> list[Case]:
    """Return the cases that `names` select, ordered by group.

    Each name is a group, an op at its default sizes, or a single case. Giving no names selects every default case.
    """
    cases: list[Case] = []
    for name in list(names) or GROUPS:
        if isinstance(name, str) and ":" in name:
            cases.append(parse_case(name))
            continue
        if name not in (*GROUPS, *KINDS):
            raise _unknown(name)
        chosen = {op: kind for op, kind in KINDS.items() if name in (op, kind.group)}
        cases += [parse_case(f"{op}:{sizes}") for op, kind in chosen.items() for sizes in kind.default_sizes]
    return sorted(dict.fromkeys(cases), key=lambda case: GROUPS.index(case.group))


def parse_case(name: str) -> Case:
    op, _, rest = name.partition(":")
    if op not in KINDS:
        raise _unknown(op)
    kind = KINDS[op]
    shape, *settings = rest.split(",")
    form = f"{op}:{kind.form}" + "".join(f"[,{option}=N]" for option in kind.options)

    def invalid(problem: str) -> SettingsError:
        return SettingsError(f"The case {name!r} {problem}. Write {form}, as in {op}:{kind.default_sizes[0]}.")

    if not re.fullmatch(r"[1-9][0-9]{0,11}(x[1-9][0-9]{0,11}){0,5}", shape):
        raise invalid("needs up to six sizes above zero")
    sizes = tuple(map(int, shape.split("x")))
    if kind.group == "matmul" and len(sizes) == 1:
        sizes *= 3
    if kind.form != "SHAPE" and len(sizes) != 3:
        raise invalid("needs three sizes")
    options = {}
    for setting in settings:
        key, _, value = setting.partition("=")
        if key not in kind.options or not re.fullmatch(r"[0-9]{1,9}", value):
            raise invalid(f"cannot take {setting!r}")
        options[key] = int(value)
        is_valid = options[key] < len(sizes) if key == "axis" else options[key] > 0
        if not is_valid:
            raise invalid(f"has no {key} {value}")
    case = Case(op, sizes, tuple((key, options[key]) for key in kind.options if key in options))
    if max(map(math.prod, shapes(case))) > MAX_ELEMENTS:
        raise SettingsError(f"The case {name!r} has a tensor of over 1 GB. Use smaller sizes.")
    return case


def shapes(case: Case) -> tuple[tuple[int, ...], ...]:
    """Return the shapes of the operands, weights included, and then that of the result. Images are channels-last."""
    if case.group == "matmul":
        rows, depth, columns = case.sizes
        batch = (case.option("batch", 1),) if case.options else ()
        right = (columns, depth) if case.op == "linear" else (*batch, depth, columns)
        return (*batch, rows, depth), right, (*batch, rows, columns)
    if case.group == "conv2d":
        *input_size, channels = case.sizes
        images = case.option("batch", 1)
        kernel_size = case.option("kernel", 3)
        filters = case.option("filters", channels)
        output_size = [math.ceil(size / case.option("stride", 1)) for size in input_size]
        weight = (filters, kernel_size, kernel_size, 1 if case.op == "depthwise" else channels)
        return (images, *case.sizes), weight, (images, *output_size, filters)
    if case.group == "reduction":
        return case.sizes, tuple(1 if case.option("axis", i) == i else size for i, size in enumerate(case.sizes))
    return (case.sizes,) * (3 if case.group == "elementwise" else 2)


def _unknown(name: object) -> SettingsError:
    guess = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(str(name), [*GROUPS, *KINDS], 1))
    return SettingsError(
        f"There is no case called {name!r}.{guess} The groups are {', '.join(GROUPS)}. "
        f"The ops, which can take sizes as in matmul:64x768x256, are {', '.join(KINDS)}."
    )
