"""Checks fp32's promise on any backend: an output depends only on the inputs that it reads, and zeros stay zeros.

ONNX Runtime says which outputs read an input: with positive weights, they are those that a one there makes non-zero.
"""

from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

POISONS = (np.nan, np.inf, -np.inf, 1e38)


class Layer(NamedTuple):
    op_type: str
    shape: tuple[int, ...]
    constants: tuple[Any, ...]  # the other operands, with None for one that is left out
    attributes: dict[str, Any]


def weights(random, *shape):
    return random.uniform(0.5, 1, shape).astype(np.float32)


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def any_window(random, axes, most_dilation=3):
    taps = random.integers(1, 6, axes).tolist()
    return {
        "kernel_shape": taps,
        "strides": random.integers(1, 4, axes).tolist(),
        "dilations": [pick(random, 1, 1, 2, most_dilation) for _ in taps],
        "pads": [int(random.integers(count)) for count in taps * 2],
    }


def any_image(random, channels, axes):
    return pick(random, 1, 2), channels, *random.integers(14, 40, axes).tolist()


def any_groups(random):
    """How many there are, and the channels that each reads and gives."""
    plain = 1, pick(random, 1, 3, 4, 17, 32), pick(random, 5, 16, 40, 70)
    narrow = pick(random, 2, 5, 9), pick(random, 1, 2, 3, 4, 8), pick(random, 1, 2, 3, 4, 8)
    return pick(random, plain, plain, narrow, narrow, (19, 1, 1), (2, 18, 33))


def convolution(random):
    axes, (groups, inputs, results) = pick(random, 1, 2, 2), any_groups(random)
    window = any_window(random, axes)
    weight = weights(random, groups * results, inputs, *window["kernel_shape"])
    return Layer("Conv", any_image(random, groups * inputs, axes), (weight,), {"group": groups, **window})


def three_by_three(random):
    """The shapes that tempt a backend to Winograd's method, or to joining groups."""
    groups, width = pick(random, (1, 32), (1, 64), (8, 4), (5, 8), (9, 2))
    weight = weights(random, groups * width, width, 3, 3)
    return Layer("Conv", any_image(random, groups * width, 2), (weight,), {"group": groups, "pads": [1] * 4})


def transposed_convolution(random):
    axes, (groups, inputs, results) = pick(random, 1, 2, 2), any_groups(random)
    window = any_window(random, axes)
    window["output_padding"] = [int(random.integers(stride)) for stride in window["strides"]]
    constants = weights(random, groups * inputs, results, *window["kernel_shape"]), weights(random, groups * results)
    shape = (1, groups * inputs, *random.integers(9, 14, axes).tolist())
    return Layer("ConvTranspose", shape, constants, {"group": groups, **window})


def pool(random):
    axes, op_type = pick(random, 1, 2, 2), pick(random, "MaxPool", "AveragePool")
    return Layer(op_type, any_image(random, pick(random, 3, 16, 21), axes), (), any_window(random, axes, 2))


def linear(random):
    depth = pick(random, 1, 3, 18, 67)
    return Layer("MatMul", (2, pick(random, 1, 3, 29), depth), (weights(random, depth, pick(random, 1, 7, 50)),), {})


def resize(random):
    """Every coordinate here is exact in float32, so it is clear which neighbours have no weight."""
    transformation, mode = pick(random, "asymmetric", "align_corners", "half_pixel"), pick(random, "linear", "cubic")
    attributes = {"coordinate_transformation_mode": transformation, "mode": pick(random, mode, mode, "nearest")}
    length, wanted = (9, pick(random, 5, 17, 33)) if transformation == "align_corners" else (8, pick(random, 4, 16, 32))
    return Layer("Resize", (1, 3, length, length), (None, None, np.array([1, 3, wanted, wanted])), attributes)


def running_sum(random):
    return Layer("CumSum", (3, 37, 21), (np.array(random.integers(3)),), {"reverse": pick(random, 0, 1)})


KINDS = (convolution, three_by_three, transposed_convolution, pool, linear, resize, running_sum)


def model_of(layers):
    """Each layer has an input and an output of its own, so that one compilation serves them all."""
    nodes, inputs, outputs, constants = [], [], [], []
    for number, layer in enumerate(layers):
        names = [f"c{number}_{i}" if value is not None else "" for i, value in enumerate(layer.constants)]
        constants += [numpy_helper.from_array(x, name) for x, name in zip(layer.constants, names, strict=True) if name]
        nodes.append(helper.make_node(layer.op_type, [f"x{number}", *names], [f"y{number}"], **layer.attributes))
        inputs.append(helper.make_tensor_value_info(f"x{number}", TensorProto.FLOAT, layer.shape))
        outputs.append(helper.make_empty_tensor_value_info(f"y{number}"))
    graph = helper.make_graph(nodes, "layers", inputs, outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return onnx.shape_inference.infer_shapes(model)


def reference_for(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda arrays: session.run(None, {f"x{number}": x for number, x in enumerate(arrays)})


def one_element(random, shape):
    """Often at an end of an axis, where padding and ragged vectors are."""
    changed = np.zeros(shape, bool)
    changed[tuple(pick(random, 0, length - 1, *random.integers(length, size=2)) for length in shape)] = True
    return changed


def all_but_a_hole(random, shape):
    changed = np.ones(shape, bool)
    changed[..., int(random.integers(1, 4)) : shape[-1] - int(random.integers(1, 4))] = False
    return changed


def check_locality(compile_model, count, seed=0, kinds=KINDS):
    """`compile_model` takes an ONNX model, with `count` random layers of each kind."""
    random = np.random.default_rng(seed)
    layers = [kind(random) for kind in kinds for _ in range(count)]
    labels = [f"{layer.op_type} of {layer.shape} with {layer.attributes}" for layer in layers]
    reference = reference_for(proto := model_of(layers))
    noise = [random.standard_normal(layer.shape, np.float32) for layer in layers]
    zeros = [np.zeros_like(x) for x in noise]
    of_zeros = reference(zeros)

    with compile_model(proto) as model:

        def run(arrays):
            return list(model.run({f"x{number}": x for number, x in enumerate(arrays)}).values())

        def check_unread(choose, inputs, values, expected):
            changed = [choose(random, layer.shape) for layer in layers]
            marked = reference([mask.astype(np.float32) for mask in changed])
            outputs = run(list(map(np.where, changed, values, inputs)))
            for output, mark, unmarked, before, label in zip(outputs, marked, of_zeros, expected, labels, strict=True):
                unread = mark == unmarked
                np.testing.assert_array_equal(output[unread], before[unread], label)

        of_noise = run(noise)
        for output, expected, label in zip(of_noise, reference(noise), labels, strict=True):
            np.testing.assert_allclose(output, expected, 1e-4, 2e-4, err_msg=label)
        for poison in POISONS * 2:
            check_unread(one_element, noise, [np.float32(poison)] * len(layers), of_noise)
        check_unread(all_but_a_hole, zeros, noise, of_zeros)
