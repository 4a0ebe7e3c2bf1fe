"""Each of Arm's multiplications, in a tile of each height, against NumPy's on ordinary and extreme values."""

import subprocess
import sys

import numpy as np
import pytest
from llvmlite import ir

from palmtop.backends.cpu import machine
from palmtop.backends.cpu.formats import Format
from palmtop.backends.cpu.isa import ISAS
from palmtop.backends.cpu.kernels.k_loop import Matrix
from palmtop.backends.cpu.kernels.microkernel import RegisterTile, Tiling
from palmtop.backends.cpu.lang import INT32, function, index, using_dialect
from palmtop.backends.lowering.panels import Panels

pytestmark = pytest.mark.slow

ROWS, COLUMNS, STEPS = 4, 8, 30
HOST = """
static char memory[1 << 20];
void multiply(char *);
static long call(long number, long file, char *start, long size) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = file, x2 __asm__("x2") = size;
    register char *x1 __asm__("x1") = start;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
    return x0;
}
void _start(void) {
    enum { READ = 63, WRITE = 64, EXIT = 93 };
    long size = 0, count;
    while ((count = call(READ, 0, memory + size, sizeof memory - size)) > 0) size += count;
    multiply(memory);
    call(WRITE, 1, memory, size);
    call(EXIT, 0, 0, 0);
}
"""
EXTREMES = {
    "int8": ([127, -127], [127, -127]),
    "quantised": ([127, -128], [127, -128]),
    "fp16": ([2.0**-7, -(2.0**-7), 2.0**-24], [2.0**15, -(2.0**15)]),  # the largest that scaling leaves, and the least
    "bf16": ([2.0**120, -(2.0**-100)], [1, -2]),
    "fp32": ([2.0**120, -(2.0**-100)], [1, -2]),
}


def zig(*arguments):
    subprocess.run([sys.executable, "-m", "ziglang", *arguments], check=True)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    source = tmp_path_factory.mktemp("arm") / "host.c"
    source.write_text(HOST)
    options = "-target", "aarch64-freestanding", "-O2", "-fno-stack-protector", "-c"
    zig("cc", *options, source, "-o", source.with_suffix(".o"))
    return source.with_suffix(".o")


def operands(name, dot):
    """Small whole numbers, whose sums are exact in every type, and then every pair of extremes all along a sum."""
    random, depth = np.random.default_rng(0), STEPS * dot.values_per_word
    for height in range(1, ROWS + 1):
        yield random.integers(-5, 6, (height, depth)), random.integers(-5, 6, (COLUMNS, depth))
    yield tuple(
        np.resize(values, count)[:, None].repeat(depth, 1)
        for values, count in zip(EXTREMES[name], (ROWS, COLUMNS), strict=True)
    )


def in_runs(dot, values, width):
    panels = Panels(len(values), width, 1, values.shape[1], dot.right, dot.run)
    return panels.pack([np.zeros(len(values), np.int32)], values.astype(dot.right))[:, 4 * width :].tobytes()


def run(host, folder, isa, names, cpu, plain_operands=False):
    """Each product, and NumPy's."""
    memory, calls = bytearray(), []
    for name in names:
        tiling = Tiling(tile := RegisterTile(isa, Format(name), ROWS, COLUMNS // 4, plain_operands), ROWS, STEPS, False)
        for left, right in operands(name, tile.dot):
            places = []
            for part in in_runs(tile.dot, left, tile.dot.rows), in_runs(tile.dot, right, COLUMNS), bytes(256):
                places.append(len(memory))
                memory += part
            calls.append((tiling, places, (left @ right.T).astype(tile.dot.accumulator)))

    def multiply(start):
        for tiling, places, expected in calls:
            left, right, sums = (start.cast(INT32) + place // 4 for place in places)
            sums, left = Matrix(sums, COLUMNS), Matrix(left, STEPS * tiling.tile.dot.rows)
            list(tiling.multiply(index(len(expected)), STEPS, left, right, sums, sums, sums))

    module = ir.Module()
    with using_dialect(isa.architecture.dialect):
        function(module, "multiply", multiply, pointers=1, exported=True)
    (folder / "code.o").write_bytes(machine.emit_object(str(module), isa.llvm_features, "aarch64-unknown-linux-gnu"))
    zig("ld.lld", host, folder / "code.o", "-o", folder / "run")
    command = "qemu-aarch64", "-cpu", cpu, folder / "run"
    output = subprocess.run(command, input=memory, stdout=subprocess.PIPE, check=True, cwd=folder).stdout
    return [(np.frombuffer(output, x.dtype, x.size, places[2]).reshape(x.shape), x) for _, places, x in calls]


@pytest.mark.parametrize(
    ("name", "cpu", "dots", "plain_operands"),
    [
        ("neon", "cortex-a53", ["fp32", "int8", "quantised"], False),
        ("neon-dotprod", "cortex-a76", ["int8", "quantised", "fp16"], False),
        ("neon-i8mm", "max", ["int8", "quantised", "bf16"], False),
        ("neon-i8mm", "max", ["bf16"], True),
    ],
)
def test_sums_are_exact(host, tmp_path, name, cpu, dots, plain_operands):
    for output, expected in run(host, tmp_path, ISAS[name], dots, cpu, plain_operands):
        np.testing.assert_array_equal(output, expected)


@pytest.mark.parametrize(("name", "cpu"), [("neon-dotprod", "cortex-a53"), ("neon-i8mm", "cortex-a76")])
def test_an_older_core_really_lacks_the_instruction(host, tmp_path, name, cpu):
    with pytest.raises(subprocess.CalledProcessError, match="SIGILL"):
        run(host, tmp_path, ISAS[name], ["int8"], cpu)
