"""The measured process: one engine, which is given one case after another."""

from benchmarks import worker
from benchmarks.engine import Loaded
from benchmarks.kernels.engines import ENGINES
from palmtop.profiling.bench.cases import Case
from palmtop.profiling.bench.problems import TOLERANCES, Problem

WARM_SECONDS = 0.01
TURN_SECONDS = 0.025


class Session(worker.Session):
    def __init__(self, job: tuple[str, int]) -> None:
        self.engine, self.threads = job
        self.loaded, self.inputs = Loaded(lambda inputs: None), {}

    def load(self, case: Case) -> bool:
        """Checks each way that the engine has, and keeps the fastest. False if it has none."""
        problem, timed = Problem(case), []
        for way in ENGINES[self.engine](problem, self.threads):
            error = problem.error(way.to_array(way.run()))
            assert error <= TOLERANCES["fp32"], f"{self.engine} is off by {error} in {case.name}"
            self.loaded = Loaded(lambda inputs, run=way.run: run())
            timed.append((min(self.repeat(2, WARM_SECONDS)), self.loaded))
        if timed:
            self.loaded = min(timed, key=lambda pair: pair[0])[1]
        return bool(timed)

    def turn(self) -> list[float]:
        self.repeat(1, WARM_SECONDS)
        return self.repeat(2, TURN_SECONDS)


def serve() -> None:
    worker.serve(Session)
