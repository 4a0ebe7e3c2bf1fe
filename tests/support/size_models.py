"""ONNX models that compute with the sizes of their input."""

import random

import numpy as np
from onnx import TensorProto
from onnx_exports import parse_model

from palmtop.graph import interpret
from palmtop.importers.onnx import load
from palmtop.passes import optimize

SIZES = [(1, 1), (2, 7), (5, 3), (26, 8), (32, 13), (100, 1), (131, 10), (300, 257)]
NARROW_TYPES = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16, TensorProto.INT32)


def feed_of(sizes):
    return {"x": np.zeros(sizes, np.float32)}


class Expression:
    """A random int64 `y` from the two sizes in `s`."""

    def __init__(self, seed):
        self._random, self._lines = random.Random(seed), []
        self._weights = {"zero": 0, "one": 1, "first": [0], "table": np.arange(9)}
        self._lines.append(f"y = Identity({self._integer(3)})")
        self.body = "  ".join(self._lines)

    def model(self, *, from_tensor=False, decides_shapes=False):
        if from_tensor:
            return parse_model("int64[2] s", self.body, **self._weights)
        if not decides_shapes:
            return parse_model("float[n, m] x", f"s = Shape(x)  {self.body}", **self._weights)
        body = f"""
            s = Shape(x)  {self.body}
            small = Mod<fmod=1>(y, modulus)  bound = Unsqueeze(small, first)  count = Abs(bound)
            filled = ConstantOfShape(count)  up = Range(one, small, step)  down = Range(one, small, back)
            head = Slice(table, first, bound)  tail = Slice(table, bound, end)
            reversed = Slice(table, bound, first, first, backwards)
        """
        weights = {"modulus": 13, "step": 2, "back": -3, "end": [2**63 - 1], "backwards": [-2], **self._weights}
        return parse_model("float[n, m] x", body, "y, filled, up, down, head, tail, reversed", **weights)

    def _op(self, op, *operands):
        name = f"v{len(self._lines)}"
        self._lines.append(f"{name} = {op}({', '.join(operands)})")
        return name

    def _one_of(self, *numbers, dtype=np.int64):
        name = f"k{len(self._weights)}"
        self._weights[name] = dtype(self._random.choice(numbers))
        return name

    def _integer(self, depth):
        if not depth:
            return self._op("Gather", "s", self._random.choice(["zero", "one"]))
        x, choice = self._integer(depth - 1), self._random.choice
        match choice(["binary", "binary", "divide", "divide", "unary", "choose", "narrow", "float"]):
            case "binary":
                other = choice([self._integer(0), self._one_of(-40, -7, -1, 3, 20)])
                return self._op(choice(["Add", "Sub", "Sub", "Mul", "Min", "Max"]), *choice([(x, other), (other, x)]))
            case "divide":
                return self._op(choice(["Div", "Mod", "Mod<fmod=1>"]), x, self._divisor())
            case "unary":
                return self._op(choice(["Neg", "Abs", "Sign"]), x)
            case "choose":
                test = self._op(choice(["Less", "GreaterOrEqual", "Equal"]), x, self._integer(0))
                return self._op("Where", choice([test, self._op("Not", test)]), self._one_of(-9, 4), x)
            case "narrow":
                return self._op("Cast<to=7>", self._op(f"Cast<to={choice([*NARROW_TYPES, TensorProto.BOOL])}>", x))
        return self._through_floats(x)

    def _divisor(self):
        """Never zero, but of either sign, and perhaps of both."""
        size = self._integer(0)
        odd = self._op("Sub", self._op("Add", size, size), self._one_of(9))
        return self._random.choice([self._one_of(-8, -3, -1, 4, 7), size, self._op("Neg", size), odd])

    def _through_floats(self, x):
        choice, x = self._random.choice, self._op("Cast<to=1>", x)
        if choice([True, False, False]):
            x = self._op("Div", x, self._one_of(-3, 2, 7, dtype=np.float32))
            rounding = choice(["Floor", "Ceil", "Identity"])
        else:
            op = choice(["Mul", "Mul", "Add", "Max", "Mod<fmod=1>"])
            x = self._op(op, x, self._one_of(-1.5, 0.5, 0.53, 0.7, dtype=np.float32))
            rounding = choice(["Floor", "Ceil", "Round", "Identity"])
        return self._op("Cast<to=7>", self._op(rounding, x))


def evaluator_model():
    """Values and shapes that need each function of two sizes, with operands of both signs."""
    body = """
        n = Shape<end=1>(x)  m = Shape<start=1>(x)  gap = Sub(m, n)  twice = Add(m, m)  odd = Sub(twice, nine)
        by_number = Mod(n, minus_eight)  by_size = Mod(gap, odd)  quotient = Div(gap, odd)
        f = Cast<to=1>(n)  product = Mul(f, factor)  floor = Cast<to=7>(product)
        a = Neg(by_number)  b = Abs(by_size)  c = Abs(quotient)  counts = Concat<axis=0>(a, b, c, floor)
        shape = Add(counts, one)  filled = ConstantOfShape(shape)  measured = Shape(filled)
        side = Add(floor, one)  length = Add(side, b)  line = ConstantOfShape(length)  y = Neg(x)
    """
    weights = {"nine": [9], "one": [1], "minus_eight": [-8], "factor": np.float32([0.53])}
    return parse_model("float[n, m] x", body, "by_number, by_size, quotient, measured, line, y", **weights)


def resizing_model():
    """Ties between two sources, and a length that depends on float32's rounding."""
    body = """
        nearest = Resize<nearest_mode="round_prefer_ceil", axes=[0]>(x, , , six)
        linear = Resize<mode="linear", axes=[0]>(x, , scale)
    """
    return parse_model("float[n, m] x", body, "nearest, linear", six=[6], scale=np.float32([0.53]))


def check_sizes_on(runner):
    """`runner` takes a graph, and gives a function from a feed to the outputs."""
    for model in evaluator_model(), resizing_model():
        graph = optimize(load(model)[0])
        run = runner(graph)
        for rows, columns in (20, 3), (26, 8), (100, 1):
            feed = {"x": np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)}
            outputs = run(feed)
            for name, expected in interpret(graph, feed).items():
                assert outputs[name].shape == expected.shape, name
                np.testing.assert_allclose(outputs[name], expected, rtol=1e-6, err_msg=name)
