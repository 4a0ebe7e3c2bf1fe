"""What one browser's WebNN takes, from its `opSupportLimits()`."""

from collections.abc import Mapping
from typing import Any

from palmtop.backends.web.webnn.lowering import Lowering
from palmtop.backends.web.webnn.operands import INT32, Call
from palmtop.backends.web.webnn.plan import wide_parameters
from palmtop.graph import INT64, Node, dims
from palmtop.graph.graph import ancestors

_NOT_OPS = ("input", "output", "constant", "maxTensorByteLength", "preferredInputLayout")


def describe(capabilities: Mapping[str, Any]) -> dict[str, str]:
    limits = capabilities["limits"]
    methods = sorted(name for name in limits if name not in _NOT_OPS)
    return {
        "devices": ", ".join(capabilities["devices"]),
        "types": ", ".join(limits["input"]["dataTypes"]),
        "tensors": f"up to {limits['input']['rankRange']['max']} axes and {limits['maxTensorByteLength']:,} bytes",
        "image layout": limits["preferredInputLayout"],
        "ops": f"{len(methods)}: {', '.join(methods)}",
    }


def beyond_limits(lowering: Lowering, limits: Mapping[str, Any]) -> dict[Node, str]:
    """The nodes whose calls this browser lacks, each with the reason."""
    operands = ancestors([*lowering.outputs, *(x for x, _ in lowering.guarded)])
    wide = (limits.get(method, {}).get(name, {}).get("dataTypes", ()) for method, name in wide_parameters(operands))
    narrows = not all("int64" in types for types in wide)
    reasons = ((x, _reason(x, limits, narrows)) for x in operands)
    return {lowering.origins.get(x, x): reason for x, reason in reasons if reason}


def _reason(result: Node, limits: Mapping[str, Any], narrows: bool) -> str | None:
    if dims.bounds(result.size)[0] * result.dtype.itemsize > limits["maxTensorByteLength"]:
        return f"this browser's tensors hold at most {limits['maxTensorByteLength']:,} bytes"
    if not isinstance(op := result.op, Call):
        return None
    if op.method not in limits:
        return f"this browser has no {op.method}"
    for name, x in op.operands():
        taken, dtype = limits[op.method][name], INT32 if narrows and x.dtype == INT64 else x.dtype
        if dtype.name not in taken["dataTypes"]:
            return f"this browser's {op.method} takes no {dtype}"
        if not taken["rankRange"]["min"] <= x.rank <= taken["rankRange"]["max"]:
            return f"this browser's {op.method} takes no tensor of {x.rank} axes"
    return None
