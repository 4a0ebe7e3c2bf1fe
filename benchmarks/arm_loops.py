"""Model the cycles of the inner loops in the Arm code of real models. Nothing runs: the figures are llvm-mca's.

A loop's limit is what its vector instructions would take if none ever waited and the loop itself cost nothing. The
table names the longest of these bounds:

    arithmetic   the busiest unit, for the arithmetic alone
    memory       the busiest unit, with the loads and stores
    dispatch     the time that the core takes to start them all
    turns        on the A55, which cannot start a load beside most arithmetic: a cycle for each
    chain        one sum's multiplications, each waiting for the last, in a tile of few rows

Needless copies, spills, prefetches and all scalar instructions count against a loop, and not towards its limit.
"""

import argparse
import json
import re
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from palmtop import importers
from palmtop.backends.cpu.variants import compile_variants
from palmtop.backends.native.platforms import PLATFORMS
from palmtop.backends.settings import Settings
from palmtop.graph import Graph
from palmtop.passes import optimize

MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": ("fp32", "fp16", "bf16", "int8"),
    "timm/mobilenetv3_small_100.lamb_in1k": ("fp32",),
    "microsoft/resnet-50": ("fp32",),
}
IN_ORDER = "cortex-a55"
CORES = (IN_ORDER, "neoverse-n1", "neoverse-v1")
ROUNDS = 40
_MULTIPLY = re.compile(r"(fmla|sdot|smmla|bfdot|bfmmla|smull2?|smlal2?) v(\d+)")
_VECTOR = re.compile(r"\b[vqdshb]\d+\b")


class Loop(NamedTuple):
    function: str
    instructions: tuple[str, ...]

    @property
    def spills(self) -> list[str]:
        return [line for line in self.instructions if "[sp" in line]

    @property
    def memory(self) -> list[str]:
        accesses = (line for line in self.instructions if line.startswith(("ld", "st")) and _VECTOR.search(line))
        return [line for line in accesses if line not in self.spills]

    @property
    def arithmetic(self) -> list[str]:
        lines = [line for line in self.instructions if not line.startswith(("ld", "st")) and _VECTOR.search(line)]
        return [line for number, line in enumerate(lines) if not _is_needless_copy(line, lines[number + 1 :])]

    @property
    def multiplies(self) -> Counter[str]:
        return Counter(found[1].rstrip("2") for line in self.instructions if (found := _MULTIPLY.match(line)))

    @property
    def only_multiplies(self) -> bool:
        """Whether it is the loop of a product or a window, rather than one that converts or normalises."""
        others = (line for line in self.arithmetic if not _MULTIPLY.match(line))
        stores = sum(line.startswith("st") for line in self.memory)
        return self.multiplies.total() > 2 * stores and all(line.startswith(("sadalp", "fmul")) for line in others)

    @property
    def chain(self) -> list[str]:
        """The multiplications into one sum, each of which must wait for the one before."""
        products = [(found[2], line) for line in self.instructions if (found := _MULTIPLY.match(line))]
        return [line for total, line in products if total == products[-1][0]] if self.only_multiplies else ["nop"]

    @property
    def turns(self) -> int:
        """On the A55, 128-bit arithmetic other than fmla never starts in the same cycle as a plain load."""
        plain = [line for line in self.memory if re.match(r"ldu?r ", line)]
        return len(plain) + sum(not line.startswith(("fmla", "fmls")) for line in self.arithmetic)

    def runs_on(self, core: str) -> bool:
        return core == "neoverse-v1" or not self.function.startswith("neon_i8mm")


def _is_needless_copy(line: str, later: Sequence[str]) -> bool:
    """A multiply-add overwrites its addend, so a constant must first be copied."""
    copy = re.fullmatch(r"mov (v\d+\.)\d+b, v\d+\.\d+b", line)
    return bool(copy) and not next((x for x in later if copy and copy[1] in x), "").startswith(("fmla", "fmls", "mla"))


class Modelled(NamedTuple):
    cycles: float
    limit: float
    bound: str
    arithmetic: float  # the limit if loads and stores were free

    @property
    def share(self) -> float:
        return self.limit / self.cycles

    def __str__(self) -> str:
        alone = f"; {self.arithmetic / self.cycles:.0%} of arithmetic" * (self.bound != "arithmetic")
        return f"{self.cycles:.0f} cycles: {self.share:.0%} of {self.bound}{alone}"


def inner_loops(graph: Graph, precision: str) -> list[Loop]:
    """Those with vector work and no branch inside, from the object that an Android export links."""
    platform = PLATFORMS["android"]
    code = compile_variants(graph, Settings(precision=precision), platform.triple, platform.caches, "p").code
    with TemporaryDirectory() as folder:
        Path(folder, "model.o").write_bytes(code)
        listing = _run("llvm-objdump-22", "-d", "--no-show-raw-insn", "--mattr=+all", f"{folder}/model.o")
    loops = (loop for loop in _loops_in(listing) if loop.arithmetic and "repack" not in loop.function)
    return list({loop.instructions: loop for loop in loops}.values())


def _loops_in(listing: str) -> Iterator[Loop]:
    function, straight = "", dict[int, str]()  # since the last branch
    for line in listing.splitlines():
        if found := re.fullmatch(r"\w+ <p_(.*)>:", line):
            function = found[1]
        elif found := re.match(r" *(\w+):\s+([^<]*?)\s*(<.*|//.*)?$", line):
            instruction = " ".join(found[2].split())
            if branch := re.fullmatch(r"((?:b|b\.\w+|bl|cbn?z|tbn?z) .*?)0x(\w+)", instruction):
                if (start := int(branch[2], 16)) in straight and not instruction.startswith("bl "):
                    body = [text for address, text in straight.items() if address >= start]
                    yield Loop(function, (*body, f"{branch[1]}."))
                straight = {}
            else:
                straight[int(found[1], 16)] = instruction


def model(loops: Sequence[Loop], core: str) -> list[Modelled]:
    alone = _simulate([loop.arithmetic for loop in loops], core, 1)
    with_memory = _simulate([loop.arithmetic + loop.memory for loop in loops], core, 1)
    chains, wholes = (_cycles([getattr(loop, part) for loop in loops], core) for part in ("chain", "instructions"))
    results = []
    for loop, arithmetic, both, chain, cycles in zip(loops, alone, with_memory, chains, wholes, strict=True):
        limits = {
            "arithmetic": arithmetic["BlockRThroughput"],
            "dispatch": both["TotaluOps"] / both["DispatchWidth"],
            "memory": both["BlockRThroughput"],
            "chain": chain,
            "turns": loop.turns if core == IN_ORDER else 0,
        }
        bound = max(limits, key=lambda name: round(limits[name], 1))
        results.append(Modelled(cycles, limits[bound], bound, limits["arithmetic"]))
    return results


def _cycles(bodies: Sequence[Sequence[str]], core: str) -> list[float]:
    """Of one round. The difference between two runs leaves out the time in which the pipeline fills and drains."""
    runs = zip(_simulate(bodies, core, ROUNDS), _simulate(bodies, core, 2 * ROUNDS), strict=True)
    return [(long["TotalCycles"] - short["TotalCycles"]) / ROUNDS for short, long in runs]


def _simulate(bodies: Sequence[Sequence[str]], core: str, rounds: int) -> list[Any]:
    source = "".join("\n".join(["# LLVM-MCA-BEGIN", *body, "# LLVM-MCA-END\n"]) for body in bodies)
    options = "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={rounds}", "-all-views=false", "-summary-view", "-json"
    return [region["SummaryView"] for region in json.loads(_run("llvm-mca-22", *options, text=source))["CodeRegions"]]


def _run(*command: str, text: str | None = None) -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def print_table(loops: Sequence[Loop]) -> None:
    figures = {}
    for core in CORES:
        runnable = [loop for loop in loops if loop.runs_on(core)]
        figures[core] = dict(zip(runnable, model(runnable, core), strict=True))
    print(f"| Function | Arithmetic | Loads and stores | Spills | {' | '.join(CORES)} |")
    print("| --- " * (4 + len(CORES)) + "|")
    for loop in loops:
        work = ", ".join(f"{count} {name}" for name, count in loop.multiplies.items())
        cells = [loop.function, work if loop.only_multiplies else len(loop.arithmetic), len(loop.memory)]
        cells.append(len(loop.spills))
        for found in (figures[core].get(loop) for core in CORES):
            cells.append(str(found or ""))
        print(f"| {' | '.join(map(str, cells))} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.arm_loops", description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="names or paths")
    parser.add_argument("--precision", action="append", help="may be repeated")
    arguments = parser.parse_args()
    for name in arguments.models:
        graph = optimize(importers.load(name).graph)
        for precision in arguments.precision or MODELS.get(name, ["fp32"]):
            print(f"\n{name} in {precision}\n")
            print_table(inner_loops(graph, precision))


if __name__ == "__main__":
    main()
