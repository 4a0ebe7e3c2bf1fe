"""Seeded random ONNX models: a chain of steps on an image or a signal, with side branches that join it again."""

import numpy as np
import onnx
from onnx import helper
from onnx_exports import run_onnxruntime


class RandomModel:
    """Each step takes the name of a tensor of [batch, channels, *space] and returns another."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.shapes = [], [], {}
        self.space = self.pick(1, 2, 2)
        shape = [self.pick(1, 2, 3), self.pick(1, 3, 4, 8, 17, 36), *self.numbers(5, 20)]
        self.inputs = {"x": self.floats(*shape)}
        dynamic = self.pick(False, True)
        self.declared = ["batch", shape[1], *("height", "width")[: self.space]] if dynamic else shape
        self.shapes["x"] = shape

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def numbers(self, least, most):
        return self.random.integers(least, most + 1, self.space).tolist()

    def floats(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def proto(self, *outputs):
        declared = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.declared)]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", declared, results, self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 22)])

    def op(self, op_type, *operands, **attributes):
        """Operands that are not names become weights."""
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                self.weights.append(onnx.numpy_helper.from_array(np.asarray(operand), f"w{len(self.weights)}"))
            names.append(operand if isinstance(operand, str) else self.weights[-1].name)
        self.nodes.append(helper.make_node(op_type, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def shape(self, name):
        if name not in self.shapes:
            self.shapes[name] = run_onnxruntime(self.proto(name), self.inputs)[name].shape
        return self.shapes[name]

    def window(self, x, *, dilates=True):
        lengths = self.shape(x)[2:]
        taps = [min(count, length) for count, length in zip(self.numbers(1, self.pick(1, 3, 5)), lengths, strict=True)]
        window = {"kernel_shape": taps, "strides": self.numbers(1, self.pick(1, 2, 3))}
        if self.pick(True, False, False) and all(map(int.__le__, window["strides"], taps)):
            return window | {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        if dilates and all(2 * count <= length for count, length in zip(taps, lengths, strict=True)):
            window["dilations"] = self.numbers(1, 2)
        return window | {"pads": [self.pick(*range(count)) for count in taps * 2]}

    def groups(self, x):
        channels = self.shape(x)[1]
        return self.pick(1, 1, channels, 2 - channels % 2)

    def conv(self, x):
        window, groups = self.window(x), self.groups(x)
        columns = groups * self.pick(1, 2, *([5, 16, 33] if groups < 3 else []))
        weight = self.floats(columns, self.shape(x)[1] // groups, *window["kernel_shape"])
        bias = self.pick([], [self.floats(columns)])
        return self.op("Conv", x, weight / np.float32(weight[0].size ** 0.5), *bias, group=groups, **window)

    def conv_transpose(self, x):
        window, groups, columns = self.window(x), self.groups(x), self.pick(1, 3)
        if "pads" in window:
            window["pads"] = [pad // 2 for pad in window["pads"]]
            window["output_padding"] = [self.pick(*range(stride)) for stride in window["strides"]]
        weight = self.floats(self.shape(x)[1], columns, *window["kernel_shape"]) / 4
        return self.op("ConvTranspose", x, weight, self.floats(groups * columns), group=groups, **window)

    def pool(self, x):
        window = self.window(x, dilates=False)
        window["ceil_mode"] = self.pick(0, int("pads" in window))
        if self.pick(True, False):
            return self.op("MaxPool", x, **window)
        return self.op("AveragePool", x, count_include_pad=self.pick(0, 1), **window)

    def pad(self, x):
        mode = self.pick("constant", "constant", "edge", *(["reflect", "wrap"] if min(self.shape(x)[2:]) > 2 else []))
        pads = [0, 0, *self.numbers(0, 2), 0, 0, *self.numbers(0, 2)]
        padded = self.op("Pad", self.pick(x, self.op("Relu", x)), pads, np.float32(self.pick(0, 0, 1.5)), mode=mode)
        return self.pick(self.conv, self.pool, self.activation)(padded)

    def resize(self, x):
        modes = {
            "mode": self.pick("nearest", "nearest", "linear", *(["cubic"] if self.space == 2 else [])),
            "nearest_mode": self.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
            "coordinate_transformation_mode": self.pick("asymmetric", "half_pixel", "align_corners"),
        }
        if self.pick(True, False):
            return self.op("Resize", x, "", "", self.numbers(2, 12), axes=range(2, 2 + self.space), **modes)
        scales = [self.pick(1.5, 2, 3) if length < 8 else self.pick(0.5, 0.75, 1) for length in self.shape(x)[2:]]
        return self.op("Resize", x, "", np.float32([1, 1, *scales]), **modes)

    def norm(self, x):
        gain, shift, mean = self.floats(3, self.shape(x)[1])
        if np.prod(self.shape(x)[2:]) < 20 or self.pick(True, False):
            return self.op("BatchNormalization", x, gain, shift, mean, 1 + mean**2)
        if self.pick(True, False):
            return self.op("InstanceNormalization", x, gain, shift, epsilon=0.01)
        return self.op("GroupNormalization", x, gain, shift, num_groups=self.groups(x), epsilon=0.01)

    def activation(self, x):
        return self.op(self.pick("Relu", "Sigmoid", "HardSwish", "Gelu", "Elu", "Mish", "Sin", "Cos", "Softmax"), x)

    def per_channel(self, x):
        vector = 3 + np.tanh(self.floats(self.shape(x)[1], *[1] * self.space))
        op_type = self.pick("Add", "Sub", "Mul", "Div", "Max")
        return self.op(op_type, *self.pick((x, vector), (x, vector) if op_type == "Div" else (vector, x)))

    def branch(self, x):
        channels = self.shape(x)[1]
        side = self.op("Conv", self.activation(x), self.floats(channels, channels, *[1] * self.space) / channels)
        if self.pick(True, False):
            return self.op("Concat", x, side, axis=self.pick(1, -1))
        return self.op("Add", x, self.pick(side, self.op("GlobalAveragePool", side)))

    def crop(self, x):
        axis = self.pick(*range(1, 2 + self.space))
        start, end, step = self.pick((0, 2**40, 2), (-1, -(2**40), -1), (-3, 2**40, 1))
        return self.op("Slice", x, [start], [end], [axis], [step])

    def shuffle(self, x):
        channels = self.shape(x)[1]
        if self.space == 2 and channels % 4 == 0:
            return self.op("DepthToSpace", x, blocksize=2, mode=self.pick("DCR", "CRD"))
        order = self.random.permutation(channels)
        return self.op("Gather", x, order, axis=1)

    def mix(self, x):
        """A product and a norm along the channels, as ConvNeXt has."""
        channels, last = self.shape(x)[1], [0, *range(2, 2 + self.space), 1]
        rows = self.op("Einsum", self.op("Transpose", x, perm=last), self.floats(channels, 12), equation="...i,ij")
        rows = self.op("LayerNormalization", rows, *self.floats(2, 12), epsilon=0.01)
        return self.op("Transpose", rows, perm=np.argsort(last).tolist())

    def reduce(self, x):
        op_type = self.pick("ReduceMean", "ReduceMax", "ReduceL2", "ReduceLogSumExp")
        return self.op("Sub", x, self.op(op_type, self.op("Tanh", x), [self.pick(*range(2 + self.space))]))

    def build(self, length=5):
        steps = (
            self.conv, self.conv, self.conv_transpose, self.pool, self.pad, self.resize, self.norm, self.activation,
            self.per_channel, self.branch, self.crop, self.shuffle, self.mix, self.reduce,
        )  # fmt: skip
        chain = ["x"]
        for _ in range(length):
            chain.append(self.pick(*steps)(chain[-1]))
        outputs = [chain[-1], *self.pick([], [self.pick(*chain[1:-1])])]
        if self.declared == self.shapes["x"]:
            rows = self.op("Flatten", chain[-1])
            outputs.append(self.op("MatMul", rows, self.floats(self.shape(rows)[1], 3) / self.shape(rows)[1]))
        return self.proto(*outputs)
