"""Each engine's ways to compute a case, as its users would write them. Every call returns a new result."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from palmtop.profiling.bench.problems import RESULT, Problem


class Way(NamedTuple):
    run: Callable[[], Any]
    to_array: Callable[[Any], Any] = np.asarray  # in palmtop's layout; not timed


def palmtop(problem: Problem, threads: int) -> list[Way]:
    from palmtop.backends.compilation import compile_graph
    from palmtop.backends.settings import Settings

    model = compile_graph(problem.graph, Settings(threads=threads))
    return [Way(partial(model.run, problem.inputs), lambda outputs: outputs[RESULT])]


def numpy(problem: Problem, threads: int) -> list[Way]:
    """It has no convolution and no erf."""
    case, (x, *others), axis = problem.case, problem.operands, dict(problem.case.options).get("axis")
    if case.op == "linear":
        bias = _bias(problem)
        return [Way(partial(lambda w: x @ w + bias, weight)) for weight in (others[0].T, others[0].T.copy())]
    if case.group == "reduction":
        return [Way(partial(getattr(np, case.op), x, axis, keepdims=True))]
    function = {
        "matmul": np.matmul,
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "div": np.divide,
        "relu": lambda x: np.maximum(x, 0),
        "swish": lambda x: x / (1 + np.exp(-x)),
        "tanh": np.tanh,
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    }.get(case.op)
    return [Way(partial(function, x, *others))] if function else []


def torch(problem: Problem, threads: int) -> list[Way]:
    import torch
    from torch.nn import functional

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    case, (x, *others) = problem.case, (torch.tensor(array) for array in problem.operands)
    if case.group == "conv2d":
        settings = torch.tensor(_bias(problem)), *_window(problem)
        last = x.permute(0, 3, 1, 2), others[0].permute(0, 3, 1, 2)
        return [
            Way(partial(functional.conv2d, *pair, *settings), lambda y: _channels_last(y.numpy()))
            for pair in (last, [tensor.contiguous() for tensor in last])
        ]
    if case.op == "linear":
        bias = torch.tensor(_bias(problem))
        packed = torch.ops.mkldnn._reorder_linear_weight(others[0], len(x))  # as `torch.compile` freezes a layer
        return [
            Way(partial(functional.linear, x, others[0], bias)),
            Way(partial(torch.ops.mkldnn._linear_pointwise, x, packed, bias, "none", [], "")),
        ]
    if case.group == "reduction":
        function = getattr(torch, {"max": "amax", "min": "amin"}.get(case.op, case.op))
        return [Way(partial(function, x, _axes(problem), keepdim=True))]
    function = {"gelu": functional.gelu, "swish": functional.silu}.get(case.op) or getattr(torch, case.op)
    return [Way(partial(function, x, *others))]


def onnxruntime(problem: Problem, threads: int) -> list[Way]:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    case, inputs, constants, attributes = problem.case, problem.inputs, {}, {}
    op = {"matmul": "MatMul", "linear": "Gemm", "swish": "QuickGelu"}.get(case.op, case.op.title())
    if problem.has_weights:
        constants, attributes = {"weight": problem.operands[1], "bias": _bias(problem)}, {"transB": 1}
    if case.group == "conv2d":
        stride, padding, _, groups = _window(problem)
        op, attributes = "Conv", {"strides": [stride] * 2, "pads": [padding] * 4, "group": groups}
        inputs, constants["weight"] = {"x0": _channels_first(inputs["x0"])}, _channels_first(constants["weight"])
    elif case.group == "reduction":
        op, constants = f"Reduce{op}", {"axes": np.array(_axes(problem))}
    elif case.op == "swish":  # what it fuses x * sigmoid(x) into
        attributes = {"alpha": 1.0, "domain": "com.microsoft"}
    graph = helper.make_graph(
        [helper.make_node(op, [*inputs, *constants], [RESULT], **attributes)],
        case.op,
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape) for name, array in inputs.items()],
        [helper.make_tensor_value_info(RESULT, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    sets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = helper.make_model(graph, opset_imports=sets, ir_version=10).SerializeToString()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    layout = _channels_last if case.group == "conv2d" else np.asarray
    return [Way(partial(session.run, None, inputs), lambda outputs: layout(outputs[0]))]


ENGINES = {engine.__name__: engine for engine in (palmtop, numpy, torch, onnxruntime)}


def _bias(problem: Problem) -> Any:
    return problem.graph.outputs[RESULT].inputs[2].load()


def _window(problem: Problem) -> tuple[int, int, int, int]:
    """Stride, padding, dilation and groups."""
    op = problem.graph.outputs[RESULT].op
    return op.window.vertical.stride, op.window.vertical.pad_before, 1, op.groups


def _axes(problem: Problem) -> list[int]:
    return [axis for axis in range(len(problem.case.sizes)) if problem.case.option("axis", axis) == axis]


def _channels_first(images: Any) -> Any:
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2))


def _channels_last(images: Any) -> Any:
    return images.transpose(0, 2, 3, 1)
