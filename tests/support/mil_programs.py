"""Reloads an .mlpackage into MIL and evaluates it, which is as far as a machine without Core ML can check one.

Each op is built again on constants, so its value and its checks are coremltools' own. torch does those it has none for.
"""

from pathlib import Path

import numpy as np

from palmtop.backends.coreml.library import import_coremltools

ct = import_coremltools()

from coremltools.converters.mil import Builder  # noqa: E402
from coremltools.converters.mil.frontend.milproto.load import load  # noqa: E402
from coremltools.converters.mil.mil import Function, types  # noqa: E402


class Reloaded:
    def __init__(self, path):
        self.spec = ct.utils.load_spec(str(path))
        weights = Path(path, "Data", "com.apple.CoreML", "weights")
        self.main = load(self.spec, self.spec.specificationVersion, str(weights)).functions["main"]

    def types_of(self, kind):
        return {types.builtin_to_string(op.outputs[0].dtype) for op in self.main.operations if op.op_type == kind}

    def predict(self, inputs):
        """As strict as Core ML about the names, types and sizes of the inputs."""
        assert set(inputs) == set(self.main.inputs)
        for feature in self.spec.description.input:
            array, declared = inputs[feature.name], feature.type.multiArrayType
            ranges = [(x.lowerBound, x.upperBound) for x in declared.shapeRange.sizeRanges]
            for size, (least, most) in zip(array.shape, ranges or [(x, x) for x in declared.shape], strict=True):
                assert least <= size <= most, f"{feature.name} cannot have the shape {array.shape}"
        values = {}
        for name, var in self.main.inputs.items():
            values[var] = _as_declared(var, inputs[name], exact=True)
        for op in self.main.operations:
            values[op.outputs[0]] = _as_declared(op.outputs[0], self._evaluate(op, values))
        return {var.name: values[var] for var in self.main.outputs}

    def _evaluate(self, op, values):
        if op.op_type == "const":
            return op.outputs[0].val
        if op.op_type.startswith("constexpr_"):
            return op.materialized_val_inference()
        operands = {
            name: [values[x][()] for x in var] if isinstance(var, list | tuple) else values[var][()]
            for name, var in op.inputs.items()
        }
        operands |= {name: bool(x) for name, x in operands.items() if name == "keep_dims"}  # NumPy wants Python's
        with Function({}, opset_version=self.main.opset_version), np.errstate(all="ignore"):
            rebuilt = getattr(Builder, op.op_type)(**operands)
        value = _in_torch(op.op_type, **operands) if rebuilt.val is None else rebuilt.val
        assert np.shape(value) == rebuilt.shape, op
        return value


def _as_declared(var, value, exact=False):
    if types.is_str(var.dtype):
        return np.array(value, object)
    array, dtype = np.asarray(value), types.nptype_from_builtin(var.dtype)
    assert array.dtype == dtype or not exact, var
    for declared, size in zip(var.shape, array.shape, strict=True):
        assert declared == size or types.symbolic.is_symbolic(declared), f"{var} has the shape {array.shape}"
    return array.astype(dtype, copy=False)


def _in_torch(kind, x, pad_type="valid", pad=(0, 0, 0, 0), **op):
    import torch
    from torch.nn import functional

    def tensor(array):
        return torch.from_numpy(np.array(array, np.float32, order="C"))

    if kind == "batch_norm":
        mean, variance, gain, shift = (tensor(op[name]) for name in ("mean", "variance", "gamma", "beta"))
        normal = (tensor(x).movedim(1, -1) - mean) * torch.rsqrt(variance + float(op["epsilon"]))
        return (normal * gain + shift).movedim(-1, 1).numpy()
    if kind == "silu":
        return functional.silu(tensor(x)).numpy()
    assert pad_type in ("custom", "valid") and not op.get("ceil_mode") and not op.get("exclude_padding_from_average")
    sides = [int(side) for side in (*pad[2:], *pad[:2])]
    padded = functional.pad(tensor(x), sides, value=-np.inf if kind == "max_pool" else 0)
    if kind == "conv":
        weight, bias, strides, dilations = op["weight"], op["bias"], op["strides"].tolist(), op["dilations"].tolist()
        return functional.conv2d(padded, tensor(weight), tensor(bias), strides, 0, dilations, int(op["groups"])).numpy()
    pool = {"max_pool": functional.max_pool2d, "avg_pool": functional.avg_pool2d}[kind]
    return pool(padded, op["kernel_sizes"].tolist(), op["strides"].tolist()).numpy()
