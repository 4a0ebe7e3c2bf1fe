"""A small model to export, and the C API as Python sees it."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import ziglang

from palmtop.backends.settings import Settings
from palmtop.exporting.description import TYPES
from palmtop.exporting.targets import ExportRequest
from palmtop.graph import FLOAT32, INT64, Graph, Input, constant, ops, symbol

ROWS, WIDTH, LONGEST = 50, 64, 40
AWKWARD = 'a "b"\\u000a\n*/ ??/ %s%n @NAME@ \\(x) é😀'
"""Each piece ends a string or a comment, or is an escape, in C, Java, Swift or the templates."""

LIBCS = Path(ziglang.__file__).parent / "lib" / "libc"
HEADERS = {
    "arm64-apple-ios15.0": ["any-darwin-any"],
    "aarch64-unknown-linux-gnu": ["aarch64-linux-gnu", "generic-glibc", "aarch64-linux-any", "any-linux-any"],
    "x86_64-unknown-linux-gnu": ["x86-linux-gnu", "generic-glibc", "x86-linux-any", "any-linux-any"],
    "aarch64-unknown-linux-musl": ["aarch64-linux-musl", "generic-musl"],
}


def text_graph(ids="ids", output="hidden", seed=0):
    """Takes ids and an optional weight for each. Its outputs are a row for each id, and their sum."""
    rng, shape = np.random.default_rng(seed), (symbol("batch", min=0), symbol("length", max=LONGEST))
    tokens, mask = Input(ids, INT64, shape)(), Input("mask", FLOAT32, shape, default=1)()
    table, weight, bias = (constant(rng.standard_normal(x), FLOAT32) for x in ((ROWS, WIDTH), (WIDTH, WIDTH), WIDTH))
    rows = ops.mul(ops.Gather()(table, tokens), ops.Reshape((*shape, 1))(mask))
    hidden = ops.tanh(ops.mul(ops.Linear()(rows, weight, bias), 0.1))
    return Graph((tokens, mask), {output: hidden, "total": ops.Reduce(ops.add, (1,))(hidden)})


def request(graph, name, target, **settings):
    ids, mask = (node.op.name for node in graph.inputs)
    example = {ids: np.arange(7)[None], mask: np.ones((1, 7), np.float32)}
    about = {"inputs": "generated", "batch_size": 1, "sequence_length": 7}
    return ExportRequest(
        graph, Settings(**{"threads": 0} | settings), name, target, AWKWARD, print, example, about, 1024
    )


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def compile_c(*arguments, **options):
    assert not output_of("cc", "-Wall", "-Werror", *arguments, **options)


def check_with_headers(triple, *arguments):
    """Parse C with that system's own headers, which zig carries."""
    folders = LIBCS.parent / "include", *(LIBCS / "include" / name for name in HEADERS[triple])
    flags = [f"--target={triple}", "-fsyntax-only", "-nostdinc", "-Werror", "-D__GLIBC_MINOR__=17"]
    flags += [f"-isystem{folder}" for folder in folders]
    assert not output_of(LIBCS.parents[1] / "zig", "clang", *flags, *arguments)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_int64 * 8),
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
    )

    @staticmethod
    def of(name, array):
        kind = TYPES.index(array.dtype.name)
        tensor = Tensor(name and name.encode(), kind, array.ndim, array.shape, array.ctypes.data, array.nbytes)
        tensor.array = array
        return tensor


class _Settings(ctypes.Structure):
    _fields_ = (
        ("path", ctypes.c_char_p),
        ("weights", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("threads", ctypes.c_int),
        ("options", ctypes.POINTER(ctypes.c_char_p)),
    )


class _Error(ctypes.Structure):
    _fields_ = ("status", ctypes.c_int), ("message", ctypes.c_char * 1024)


class ApiError(Exception):
    pass


class CModel:
    """`weights` is a path or an array of bytes."""

    def __init__(self, library, weights=None, threads=1, options=()):
        self._library, self._code, self._weights = library, ctypes.CDLL(library.path), weights
        weights = library.weights if weights is None else weights
        where = (None, weights.ctypes.data, weights.size) if isinstance(weights, np.ndarray) else (bytes(weights),)
        texts = (ctypes.c_char_p * (len(options) + 1))(*map(str.encode, options))
        settings = _Settings(*where, threads=threads, options=texts)
        self._function("create").restype = ctypes.c_void_p
        self._model = ctypes.c_void_p(self._call("create", ctypes.byref(settings)))

    def run(self, inputs, outputs=None):
        """Either is a dict of arrays or a list of tensors."""
        inputs = [Tensor.of(*item) for item in inputs.items()] if isinstance(inputs, dict) else inputs
        given, counts = (Tensor * len(inputs))(*inputs), ctypes.c_size_t(len(inputs))
        if outputs is None:
            shapes = (Tensor * len(self._library.signature.output_names))()
            self._call("measure", given, counts, shapes, ctypes.c_size_t(len(shapes)))
            outputs = [Tensor.of(x.name.decode(), np.empty(x.shape[: x.rank], TYPES[x.type])) for x in shapes]
        results = (Tensor * len(outputs))(*outputs)
        self._call("run", self._model, given, counts, results, ctypes.c_size_t(len(outputs)))
        return {tensor.name.decode(): tensor.array for tensor in outputs}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._function("destroy")(self._model)

    def _function(self, verb):
        return getattr(self._code, f"{self._library.name}_{verb}")

    def _call(self, verb, *arguments):
        error = _Error()
        result = self._function(verb)(*arguments, ctypes.byref(error))
        if error.status:
            raise ApiError(error.message.decode())
        return result
