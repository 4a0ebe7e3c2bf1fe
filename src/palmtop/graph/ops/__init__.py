"""Every op. Those with attributes are classes; those without are ready instances, such as `add` and `matmul`."""

from palmtop.graph.ops.activations import clamp, hard_sigmoid, hard_swish, nan_to_zero, relu, sigmoid, silu
from palmtop.graph.ops.movement import VIEWS, Broadcast, Concat, Gather, Iota, Reshape, Size, Slice, Transpose
from palmtop.graph.ops.pointwise import (
    Cast, Elementwise, Formula, Gelu, Literal, Pointwise, Term, Where,
    absolute, add, bit_and, bit_not, bit_or, bit_xor, cos, div, equal, erf, exp, floor, less, less_equal, log, maximum,
    minimum, mul, neg, power, rint, sin, sqrt, sub, tanh, where,
)  # fmt: skip
from palmtop.graph.ops.probe import Arithmetic, Probe, Traffic, Work
from palmtop.graph.ops.products import Attention, Calibration, Linear, MatMul, WeightedLayer, matmul
from palmtop.graph.ops.reduction import CumSum, LayerNorm, LogSoftmax, Reduce, ReduceFormula, Softmax, mean
from palmtop.graph.ops.windows import Conv, Pool, WindowAxis, Window, pad
