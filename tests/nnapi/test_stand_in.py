"""The stand-in is held to Android's own test vectors and to the rules of its header, before anything is held to it."""

import ctypes
import gzip
import json
from ctypes import POINTER, byref, c_float, c_int32, c_size_t, c_uint32, c_uint64, c_void_p

import numpy as np
import pytest
from nnapi_stand_in import GPU, device, devices

from palmtop.backends.nnapi.plan import OPERATIONS, OperandCode

pytestmark = pytest.mark.slow

UNEXPECTED_NULL, BAD_DATA, OP_FAILED, BAD_STATE = 3, 4, 5, 6
DTYPES = {"FLOAT32": np.float32, "INT32": np.int32, "BOOL": np.bool_, "BOOL8": np.bool_}
WITHOUT_INTEGERS = ("ADD", "SUB", "MUL", "DIV", "ABS", "RESHAPE", "BATCH_MATMUL")
"""They take int32 only from a later feature level. Nothing here gives it to them, and the stand-in refuses it."""


class OperandType(ctypes.Structure):
    _fields_ = (
        ("type", c_int32),
        ("rank", c_uint32),
        ("dims", POINTER(c_uint32)),
        ("scale", c_float),
        ("zero", c_int32),
    )


class RefusedError(Exception):
    pass


def indices(values):
    return len(values), (c_uint32 * len(values))(*values)


def buffer(array):
    return c_void_p(array.ctypes.data), c_size_t(array.nbytes)


class Client:
    """One model, compilation and execution, each step of which a test may leave out or spoil."""

    def __init__(self, library):
        self.library, self.arrays, count = library, [], c_uint32()
        self.model, self.compilation, self.execution = c_void_p(), c_void_p(), c_void_p()
        self("_getDeviceCount", byref(count))
        self.devices = [c_void_p() for _ in range(count.value)]
        for number, handle in enumerate(self.devices):
            self("_getDevice", number, byref(handle))
        self("Model_create", byref(self.model))

    def __call__(self, name, *arguments):
        if result := getattr(self.library, f"ANeuralNetworks{name}")(*arguments):
            raise RefusedError(result)

    def operand(self, kind, shape=(), value=None):
        rank, dims = indices(shape)
        self("Model_addOperand", self.model, byref(OperandType(OperandCode[kind], rank, dims if rank else None)))
        self.arrays.append(np.zeros(shape, DTYPES[kind.removeprefix("TENSOR_")]))
        if value is not None:
            self.arrays[-1].flat = value
            self("Model_setOperandValue", self.model, len(self.arrays) - 1, *buffer(self.arrays[-1]))
        return len(self.arrays) - 1

    def operation(self, name, inputs, output):
        self("Model_addOperation", self.model, OPERATIONS[name], *indices(inputs), *indices([output]))

    def identify(self, inputs=(0,), outputs=(2,)):
        self.inputs, self.outputs = inputs, outputs
        self("Model_identifyInputsAndOutputs", self.model, *indices(inputs), *indices(outputs))

    def doubling(self, shape=(2,), result=None):
        self.operand("TENSOR_FLOAT32", shape)
        self.operand("INT32", (), 0)
        self.operation("ADD", [0, 0, 1], self.operand("TENSOR_FLOAT32", result or shape))

    def finish(self):
        self("Model_finish", self.model)

    def compile(self, chosen=(0,)):
        handles = (c_void_p * len(chosen))(*(self.devices[number] for number in chosen))
        self("Compilation_createForDevices", self.model, handles, len(chosen), byref(self.compilation))

    def finish_compiling(self):
        self("Compilation_finish", self.compilation)

    def start(self):
        self("Execution_create", self.compilation, byref(self.execution))

    def bind(self):
        for name, operands in ("Input", self.inputs), ("Output", self.outputs):
            for place, number in enumerate(operands):
                self(f"Execution_set{name}", self.execution, place, None, *buffer(self.arrays[number]))

    def compute(self):
        self("Execution_compute", self.execution)

    def measure(self):
        self("Execution_setMeasureTiming", self.execution, True)

    def duration(self):
        self("Execution_getDuration", self.execution, 0, byref(c_uint64()))

    def take(self, *steps):
        for step in steps:
            getattr(self, step)() if isinstance(step, str) else step(self)


STEPS = ("doubling", "identify", "finish", "compile", "finish_compiling", "start", "bind", "compute")


@pytest.fixture
def library(stand_in):
    return ctypes.CDLL(stand_in)


@pytest.mark.shared
@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_passes_androids_vectors(request, library, name):
    folder = request.config.rootpath.parent / "shared" / "nnapi-vectors"
    vectors = json.loads(gzip.decompress((folder / f"{name}.json.gz").read_bytes()))
    assert vectors["code"] == OPERATIONS[name]
    codes = json.loads((folder / "index.json").read_text())["operand_codes"]
    assert all(codes[kind.name] == kind for kind in OperandCode)

    def is_known(case):
        kinds = [operand["type"] for operand in case["operands"]]
        is_integer_arithmetic = name in WITHOUT_INTEGERS and kinds[case["outputs"][0]] == "TENSOR_INT32"
        return set(kinds) <= OperandCode.__members__.keys() and not is_integer_arithmetic

    cases = list(filter(is_known, vectors["cases"]))
    assert cases
    for case in cases:
        client, operands, (output,) = Client(library), case["operands"], case["outputs"]
        for operand in operands:
            client.operand(
                operand["type"], operand["shape"], operand["value"] if operand["role"] == "constant" else None
            )
        inputs = [number for number, operand in enumerate(operands) if operand["role"] == "input"]
        for number in inputs:
            client.arrays[number].flat = operands[number]["value"]
        client.operation(name, case["inputs"], output)
        client.identify(inputs, [output])
        client.take(*STEPS[2:])
        actual, expected = client.arrays[output].ravel(), np.array(operands[output]["value"], np.float32)
        np.testing.assert_allclose(actual, expected, rtol=5 * 2**-23, atol=1e-5, err_msg=case["name"])


PAIR = "TENSOR_FLOAT32", (2,)
MISTAKES = {
    "an operand after finishing": (3, lambda c: c.operand("INT32"), BAD_STATE),
    "finishing twice": (3, "finish", BAD_STATE),
    "finishing with no inputs": (1, "finish", BAD_DATA),
    "compiling an unfinished model": (2, "compile", BAD_STATE),
    "running an unfinished compilation": (4, "start", BAD_STATE),
    "a preference after compiling": (5, lambda c: c("Compilation_setPreference", c.compilation, 0), BAD_STATE),
    "an unknown preference": (4, lambda c: c("Compilation_setPreference", c.compilation, 3), BAD_DATA),
    "caching with no token": (4, lambda c: c("Compilation_setCaching", c.compilation, b".", None), UNEXPECTED_NULL),
    "computing with no buffers": (6, "compute", BAD_DATA),
    "computing twice": (8, "compute", BAD_STATE),
    "a buffer after computing": (8, "bind", BAD_STATE),
    "a short buffer": (6, lambda c: c("Execution_setInput", c.execution, 0, None, *buffer(c.arrays[1])), BAD_DATA),
    "an operand's index for an output's": (
        6, lambda c: c("Execution_setOutput", c.execution, 2, None, *buffer(c.arrays[2])), BAD_DATA,
    ),
    "a duration before computing": (7, lambda c: c.take("measure", "duration"), BAD_STATE),
    "a timer on two devices": (3, lambda c: c.take(lambda c: c.compile([0, 1]), *STEPS[4:6], "measure"), BAD_DATA),
    "one device twice": (3, lambda c: c.compile([0, 0]), BAD_DATA),
    "a scalar with axes": (0, lambda c: c.operand("INT32", (1,)), BAD_DATA),
    "a short value": (1, lambda c: c("Model_setOperandValue", c.model, 0, *buffer(c.arrays[1])), BAD_DATA),
    "five axes": (0, lambda c: c.doubling((1, 1, 1, 1, 2)), BAD_DATA),
    "a missing parameter": (1, lambda c: c.operation("ADD", [0, 0], c.operand(*PAIR)), BAD_DATA),
    "the wrong type": (1, lambda c: c.operation("ADD", [0, 0, 1], c.operand("TENSOR_INT32", (2,))), BAD_DATA),
    "an unknown operand": (1, lambda c: c.operation("TANH", [9], c.operand(*PAIR)), BAD_DATA),
    "writing an operand twice": (1, lambda c: c.operation("TANH", [0], 2), BAD_DATA),
    "an input as an output": (1, lambda c: c.identify([0], [0]), BAD_DATA),
    "a constant as an output": (1, lambda c: c.identify([0], [1]), BAD_DATA),
    "an operand that nothing defines": (2, lambda c: c.take(lambda c: c.operand("INT32"), "finish"), BAD_DATA),
    "a result of the wrong shape": (0, lambda c: c.take(lambda c: c.doubling((2,), (3,)), *STEPS[1:]), OP_FAILED),
    "an operation newer than the system": (
        1, lambda c: c.operation("HARD_SWISH", [0], c.operand(*PAIR)), BAD_DATA,
    ),
    "an operation newer than the device": (
        1, lambda c: c.take(lambda c: c.operation("EXP", [2], c.operand(*PAIR)), *STEPS[1:5]), BAD_DATA,
    ),
}  # fmt: skip


@pytest.mark.parametrize(("steps_before", "mistake", "result"), MISTAKES.values(), ids=MISTAKES)
def test_it_refuses(library, monkeypatch, steps_before, mistake, result):
    monkeypatch.setenv("NNAPI_DEVICES", devices(device("old-gpu", GPU, 2), level=3))
    client = Client(library)
    client.take(*STEPS[:steps_before])
    with pytest.raises(RefusedError, match=f"^{result}$"):
        client.take(mistake)


def test_relaxed_arithmetic_is_as_poor_as_the_header_allows(library):
    client = Client(library)
    client.doubling((4,))
    client.arrays[0][:] = 1 + 2**-12, 0.1, 40000, 1e-5
    client("Model_relaxComputationFloat32toFloat16", client.model, True)
    client.take(*STEPS[1:])
    assert client.arrays[2].tolist() == [2, 2 * float(np.float16(0.1)), np.inf, 0]
