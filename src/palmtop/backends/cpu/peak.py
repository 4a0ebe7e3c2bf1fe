"""One core's arithmetic limit, measured with independent multiply-adds that touch no memory."""

import time

import numpy as np
from llvmlite import ir

from palmtop.backends.cpu import host_isa, machine
from palmtop.backends.cpu.formats import FORMATS
from palmtop.backends.cpu.isa import Dot, Isa
from palmtop.backends.cpu.lang import INT32, Pointer, Value, Var, function, loop

ROUNDS = 1_000_000
TRIES = 9


def arithmetic_limits() -> dict[str, float]:
    """Operations a second in each precision that this processor has, with a multiply-add as two."""
    isa = host_isa()
    return {precision: _measure(isa, dot) for precision, dot in isa.dots.items() if precision in FORMATS}


def _measure(isa: Isa, dot: Dot) -> float:
    chains = isa.registers * 3 // 4 - dot.temporaries

    def multiply(memory: Pointer, rounds: Value) -> None:
        places = [memory.cast(INT32) + i * isa.lanes for i in range(chains + 1)]
        left = places.pop().load(isa.lanes).bits(dot.left)
        sums = [Var(place.load(isa.lanes).bits(dot.total)) for place in places]
        for _ in loop(0, rounds):
            for total in sums:
                # Several instructions in place of one would be hoisted out of the loop if their operands were fixed.
                right = total.value if dot.temporaries and dot.total == INT32 else left
                total.value = dot.emit(total.value, left, right.bits(dot.right))
        for place, total in zip(places, sums, strict=True):
            place.store(total.value.bits(INT32))

    module = ir.Module()
    function(module, "multiply", multiply, pointers=1, integers=1, exported=True)
    run = machine.LoadedCode(machine.emit_object(str(module), isa.features)).function("multiply", 2)
    memory, seconds = np.full((chains + 1) * isa.lanes, 0x3A003A00, np.int32), []  # small and normal as any float
    for _ in range(TRIES):
        start = time.perf_counter()
        run(memory.ctypes.data, ROUNDS)
        seconds.append(time.perf_counter() - start)
    return 2 * ROUNDS * chains * isa.lanes * dot.depth / min(seconds)
