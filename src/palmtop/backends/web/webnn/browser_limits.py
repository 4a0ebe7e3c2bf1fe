"""What one browser's WebNN takes, according to its `opSupportLimits()`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from palmtop.backends.web.webnn import support
from palmtop.backends.web.webnn.lowering import lower_nodes
from palmtop.backends.web.webnn.operands import INT32, Call
from palmtop.backends.web.webnn.plan import int64_parameters
from palmtop.graph import INT64, Graph, Node, dims
from palmtop.graph.graph import ancestors
from palmtop.passes.legalize import KernelTable

_NOT_METHODS = ("input", "output", "constant", "maxTensorByteLength", "preferredInputLayout")


def describe(capabilities: Mapping[str, Any]) -> dict[str, str]:
    limits = capabilities["limits"]
    methods = sorted(name for name in limits if name not in _NOT_METHODS)
    return {
        "devices": ", ".join(capabilities["devices"]),
        "types": ", ".join(limits["input"]["dataTypes"]),
        "tensors": f"up to {limits['input']['rankRange']['max']} axes and {limits['maxTensorByteLength']:,} bytes",
        "image layout": limits["preferredInputLayout"],
        "ops": f"{len(methods)}: {', '.join(methods)}",
    }


def kernel_table(precision: str, limits: Mapping[str, Any]) -> KernelTable:
    """Return WebNN's kernel table, with a check that also holds every call to this browser's limits."""
    general = support.kernel_table(precision)

    def check(graph: Graph) -> dict[Node, str]:
        in_any_browser = {node: reason for node in graph.nodes if (reason := support.why_unsupported(node))}
        skipped = {node for node in graph.nodes if node in in_any_browser or not general.has_kernel(node.op)}
        build = lower_nodes(graph, precision, skipped)
        operands = ancestors([*build.outputs, *(x for x, _ in build.guards)])
        lacks_int64 = any(
            "int64" not in limits.get(method, {}).get(name, {}).get("dataTypes", ())
            for method, name in int64_parameters(operands)
        )
        reasons = {x: _why_beyond_limits(x, limits, lacks_int64) for x in operands}
        return {build.origins[x]: reason for x, reason in reasons.items() if reason} | in_any_browser

    return replace(general, check=check)


def _why_beyond_limits(operand: Node, limits: Mapping[str, Any], lacks_int64: bool) -> str | None:
    if dims.bounds(operand.size)[0] * operand.dtype.itemsize > limits["maxTensorByteLength"]:
        return f"this browser's tensors hold at most {limits['maxTensorByteLength']:,} bytes"
    if not isinstance(operand.op, Call):
        return None
    method = operand.op.method
    if method not in limits:
        return f"this browser has no {method}"
    for name, x in operand.op.operands():
        allowed = limits[method][name]
        dtype = INT32 if lacks_int64 and x.dtype == INT64 else x.dtype
        if dtype.name not in allowed["dataTypes"]:
            return f"this browser's {method} takes no {dtype}"
        if not allowed["rankRange"]["min"] <= x.rank <= allowed["rankRange"]["max"]:
            return f"this browser's {method} takes no tensor of {x.rank} axes"
    return None
