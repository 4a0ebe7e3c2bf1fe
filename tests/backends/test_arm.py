"""Whole models generated for NEON, linked with no C library, and run under qemu."""

import subprocess
import sys

import numpy as np
import op_cases
import pytest

from palmtop.backends import Settings
from palmtop.backends.cpu import abi
from palmtop.backends.cpu.compiler import compile_graph
from palmtop.backends.cpu.isa import NEON, NEON_DOTPROD
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.signature import Signature
from palmtop.graph import interpret
from palmtop.hardware import CACHE_PROFILES

pytestmark = pytest.mark.slow

BASE, MEMORY_BYTES, ARENA_BYTES = 1 << 32, 1 << 28, 1 << 26
HOST = f"""
void palmtop_prepare(void *), palmtop_run(void *, void *);
static long call(long number, long a, long b, long c, long d) {{
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d, x4 __asm__("x4") = -1, x5 __asm__("x5") = 0;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
}}
/* Reads an image of memory that starts with the pool and the context, runs the model, and writes the image back. */
void _start(void) {{
    enum {{ READ = 63, WRITE = 64, EXIT = 93, MMAP = 222, PRIVATE_FIXED_ANONYMOUS = 0x32 }};
    long memory = call(MMAP, {BASE}, {MEMORY_BYTES}, 3, PRIVATE_FIXED_ANONYMOUS), size = 0, count;
    while ((count = call(READ, 0, memory + size, 1 << 20, 0)) > 0) size += count;
    palmtop_prepare((char *)memory + 4096);
    palmtop_run((char *)memory + 4096, (char *)memory);
    for (long sent = 0; sent < size;) sent += call(WRITE, 1, memory + sent, size - sent, 0);
    call(EXIT, 0, 0, 0, 0);
}}
"""


def zig(*arguments):
    subprocess.run([sys.executable, "-m", "ziglang", *arguments], check=True)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    source = tmp_path_factory.mktemp("arm") / "host.c"
    source.write_text(HOST)
    zig(
        "cc",
        "-target",
        "aarch64-freestanding",
        "-O2",
        "-fno-stack-protector",
        "-c",
        source,
        "-o",
        source.with_suffix(".o"),
    )
    return source.with_suffix(".o")


def run_on_arm(host, folder, build, precision, isa, cpu):
    """The outputs and their references."""
    case = op_cases.Case()
    graph, inputs = case.graph(build), case.inputs((2, 19, 5))
    settings, planner = Settings(precision=precision), Planner(isa, CACHE_PROFILES["android"])
    built = compile_graph(graph, settings, planner, "aarch64-unknown-linux-musl")
    code, weights = bytearray(), bytearray()
    built.sections["code"].produce(code.extend)
    built.sections["weights"].produce(weights.extend)
    (folder / "model.o").write_bytes(code)
    zig("ld.lld", host, folder / "model.o", "-o", folder / "run")  # fails if the code calls any library

    arrays, sizes = Signature.of(graph).bind(inputs)
    expected, words = list(interpret(graph, inputs).values()), abi.Context(*built.manifest["context"])
    image, places = bytearray(4096 + 8 * words.length), []
    for data in weights, *(array.tobytes() for array in arrays), *(bytes(array.nbytes) for array in expected):
        image += bytes(-len(image) % 64)
        places.append(len(image))
        image += data
    np.frombuffer(image, np.int64, abi.LINE)[abi.POOL_THREADS] = 1
    context = np.frombuffer(image, np.int64, words.length, offset=4096)
    context[[abi.THREADS, abi.WEIGHTS, abi.ARENA]] = 1, BASE + places[0], BASE + MEMORY_BYTES - ARENA_BYTES
    context[abi.SIZES : words.private] = [*sizes, *(BASE + place for place in places[1:])]

    result = subprocess.run(
        ["qemu-aarch64", "-cpu", cpu, folder / "run"], input=image, stdout=subprocess.PIPE, check=True, cwd=folder
    )
    pairs = zip(expected, places[1 + len(arrays) :], strict=True)
    return [(np.frombuffer(result.stdout, x.dtype, x.size, place).reshape(x.shape), x) for x, place in pairs]


@pytest.mark.parametrize("build", op_cases.CASES)
def test_fp32_on_a_cortex_a53(host, tmp_path, build):
    for output, expected in run_on_arm(host, tmp_path, build, "fp32", NEON, "cortex-a53"):
        op_cases.assert_matches(output, expected)


@pytest.mark.parametrize("build", [op_cases.linear_layers, op_cases.masked_attention])
def test_int8_with_the_dot_product_instruction(host, tmp_path, build):
    for output, expected in run_on_arm(host, tmp_path, build, "int8", NEON_DOTPROD, "cortex-a76"):
        op_cases.assert_matches(output, expected, "int8")


def test_that_code_really_needs_the_instruction(host, tmp_path):
    with pytest.raises(subprocess.CalledProcessError, match="SIGILL"):
        run_on_arm(host, tmp_path, lambda case: [case.linear(case.input(3, 64), 8)], "int8", NEON_DOTPROD, "cortex-a53")
