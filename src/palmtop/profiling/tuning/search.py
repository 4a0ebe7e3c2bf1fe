"""The search behind `tune`. It tries backends and precisions, then thread counts, then times the best few again."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from palmtop.accuracy.agreement import Agreement
from palmtop.backends.settings import Settings
from palmtop.errors import DeviceError, PalmtopError, UnsupportedError
from palmtop.events import Schedule
from palmtop.flags import format_flags
from palmtop.options import EXACT
from palmtop.profiling.executors.executor import CompiledModel
from palmtop.profiling.executors.session import ProfilingSession
from palmtop.profiling.modes.energy import SensorLog, account_for_energy
from palmtop.profiling.modes.stability import contention_warning
from palmtop.profiling.timings import Timings
from palmtop.profiling.tuning.sampling import Candidate, sample_round
from palmtop.records.tuning import CandidateResult, Goal
from palmtop.units import count

MAX_FINALISTS = 4
FINALIST_FACTOR = 1.4
"""A setting is timed again only if its cost is within this factor of the best."""
FINAL_ROUNDS = 5
TIE_FACTOR = 1.03
"""Settings within this factor of the best are tied. Then fp32 wins, then fewer threads, then a fixed precision."""
ENERGY_SECONDS = 4.0


@dataclass
class TriedSetting:
    """One setting that the search tried. `candidate` is None if it could not run."""

    settings: Settings
    candidate: Candidate | None = None
    agreement: Agreement | None = None
    joules: float | None = None
    faults: list[str] = field(default_factory=list)  # errors and gate failures, which no thread count would fix
    is_finalist: bool = False


class Search:
    """Finds the setting that best meets the goal while passing the gate, the memory budget and the deadline."""

    def __init__(
        self, session: ProfilingSession, budget_mb: float = math.inf, deadline_ms: float | None = None
    ) -> None:
        self._session = session
        self.budget_mb = budget_mb
        self.deadline_ms = deadline_ms
        self._trials: list[TriedSetting] = []
        can_sense_energy = not session.executor.sensors.why_no_energy
        self.goal: Goal = "latency"
        if session.settings.preset == "low-memory":
            self.goal = "memory"
        elif session.settings.preset == "low-power" and can_sense_energy:
            self.goal = "energy"

    def run(self, backends: list[str], precisions: list[str] | None, varies_threads: bool) -> None:
        """Try each backend in each of `precisions`, or in every precision that it has if that is None.

        An error in the first setting, or from the device, ends the search. Any other only rules its setting out.
        """
        session = self._session
        for backend in backends:
            for precision in precisions or sorted(
                session.executor.capabilities(backend).precisions, key=lambda name: name != EXACT
            ):
                if precision != "auto" or precisions or session.can_pass_gate:
                    self._try(session.settings.with_backend(backend)._replace(precision=precision))
        faultless = [trial for trial in self.ranked() if not trial.faults]
        for trial in faultless[:2] if varies_threads else ():
            if session.executor.capabilities(trial.settings.backend).uses_threads:
                for threads in _thread_counts(session.executor.default_threads):
                    if threads != trial.settings.threads:
                        self._try(trial.settings._replace(threads=threads), like=trial)
        if self.goal == "latency":
            self._sample_finalists()

    def ranked(self) -> list[TriedSetting]:
        """Return the trials, best first. Finalists lead, as the others' one sample may be from a cooler device."""
        trials = sorted(self._trials, key=lambda trial: (*self._tier(trial), self._cost(trial)))
        rivals = [trial for trial in trials if self._tier(trial) == self._tier(trials[0])]
        ties = self._close_to_first(rivals, TIE_FACTOR)
        if ties and not self._objections(trials[0]):
            pick = min(ties, key=_simplicity)
            trials.sort(key=lambda trial: trial is not pick)
        return trials

    def candidates(self) -> list[CandidateResult]:
        return [
            CandidateResult(
                flags=format_flags(trial.settings),
                backend=trial.settings.backend,
                precision=trial.settings.precision,
                threads=trial.settings.threads,
                latency_ms=trial.candidate.latency_ms if trial.candidate else None,
                p95_latency_ms=_p95_ms(trial.candidate) if trial.candidate else None,
                peak_memory_mb=trial.candidate.peak_mb if trial.candidate else None,
                joules_per_inference=trial.joules,
                turns=len(trial.candidate.samples) if trial.candidate else None,
                agreement=trial.agreement,
                objections=self._objections(trial),
            )
            for trial in self.ranked()
        ]

    def contention_warning(self) -> str | None:
        """Return a warning if other programs were busy. Fewer threads then win, unlike on an idle machine."""
        candidates = [trial.candidate for trial in self._trials if trial.candidate]
        spare_cpus = self._session.executor.machine.usable_cpus - max(
            candidate.settings.threads for candidate in candidates
        )
        others_cores = median(sample.others_cores for candidate in candidates for sample in candidate.samples)
        return contention_warning(others_cores, spare_cpus)

    def _try(self, settings: Settings, like: TriedSetting | None = None) -> None:
        """Compile, sample and check one setting. `like` differs from it only in threads, so has the same agreement."""
        session = self._session
        trial = TriedSetting(settings)
        session.progress(f"Trying {format_flags(settings)}")
        try:
            compiled = session.compile(settings)
            if compiled.choice and compiled.choice.reason and self._has_tried(settings._replace(precision=EXACT)):
                raise UnsupportedError(f"it stays in {EXACT}, as {compiled.choice.reason}")
            candidate = Candidate(session, compiled)
            candidate.take_sample()
            agreement = like.agreement if like else session.agreement(compiled)
            trial.candidate = candidate
            trial.agreement = agreement
            if trial.agreement and not trial.agreement.passes_gate:
                trial.faults.append(f"does not pass the gate: {'; '.join(trial.agreement.failures)}")
            elif self.goal == "energy":
                trial.joules = _joules(candidate)
        except PalmtopError as error:
            if not self._trials or isinstance(error, DeviceError):
                raise
            trial.faults.append(str(error))
        self._trials.append(trial)

    def _has_tried(self, settings: Settings) -> bool:
        return any(trial.settings == settings for trial in self._trials)

    def _sample_finalists(self) -> None:
        """Sample the best settings again, interleaved. If they all turn out to miss a limit, repeat with the next."""
        while finalists := self._next_finalists():
            candidates = [trial.candidate for trial in finalists if trial.candidate]
            if len(candidates) == 1 and self.deadline_ms is None:
                return
            self._session.progress(f"Timing the best {count(len(candidates), 'setting')} again")
            for trial in finalists:
                trial.is_finalist = True
            for _ in range(FINAL_ROUNDS):
                sample_round(candidates)
            for candidate in candidates:
                del candidate.samples[0]  # The first samples were taken minutes apart, and selected for being fast.
            if not all(map(self._objections, finalists)):
                return

    def _next_finalists(self) -> list[TriedSetting]:
        contenders = sorted(filter(self._has_a_chance, self._trials), key=self._cost)
        return self._close_to_first(contenders, FINALIST_FACTOR)[:MAX_FINALISTS]

    def _has_a_chance(self, trial: TriedSetting) -> bool:
        """Whether a trial may become a finalist. It goes by typical latency, as one sample's p95 is too noisy."""
        if trial.is_finalist or trial.faults or trial.candidate is None:
            return False
        fits = (trial.candidate.peak_mb or 0) <= self.budget_mb
        return fits and trial.candidate.latency_ms <= (self.deadline_ms or math.inf)

    def _tier(self, trial: TriedSetting) -> tuple[bool, bool]:
        """A sort key that puts trials with no objection first, and finalists first among each kind."""
        return bool(self._objections(trial)), not trial.is_finalist

    def _close_to_first(self, trials: list[TriedSetting], factor: float) -> list[TriedSetting]:
        return [trial for trial in trials if self._cost(trial)[0] <= factor * self._cost(trials[0])[0] < math.inf]

    def _cost(self, trial: TriedSetting) -> tuple[float, float]:
        """A sort key: the goal's figure, then the latency, which decides if that figure could not be measured."""
        if trial.candidate is None:
            return math.inf, math.inf
        figures = {"latency": trial.candidate.latency_ms, "memory": trial.candidate.peak_mb, "energy": trial.joules}
        return figures[self.goal] or math.inf, trial.candidate.latency_ms

    def _objections(self, trial: TriedSetting) -> list[str]:
        objections = list(trial.faults)
        if trial.candidate and (trial.candidate.peak_mb or 0) > self.budget_mb:
            objections.append(f"over the budget of {self.budget_mb} MB")
        if trial.candidate and self.deadline_ms and _p95_ms(trial.candidate) > self.deadline_ms:
            objections.append(f"p95 misses the deadline of {self.deadline_ms:g} ms")
        return objections


def settle_choices(session: ProfilingSession) -> CompiledModel:
    """Compile the requested setting, first measuring what it leaves open: `-b auto`, and low-power's threads."""
    search = Search(session)
    settings = session.settings
    backends = backends_to_try(session) if settings.backend == "auto" else [settings.backend]
    varies_threads = search.goal == "energy" and "threads" not in session.request.given
    if len(backends) == 1 and not varies_threads:
        return session.compile(settings._replace(backend=backends[0]))
    search.run(backends, [settings.precision], varies_threads)
    return next(trial.candidate.compiled for trial in search.ranked() if trial.candidate)


def backends_to_try(session: ProfilingSession) -> list[str]:
    """Return one backend for each device. Two can share a device, since `gpu` is another name for Vulkan or Metal."""
    first_for = {capabilities.devices[:1]: name for name, capabilities in reversed(session.backends.items())}
    return [name for name in session.backends if name in first_for.values()]


def _simplicity(trial: TriedSetting) -> tuple[bool, int, bool]:
    """A sort key for ties. A fixed precision beats `auto`, which chooses again wherever the tuned file is used."""
    return trial.agreement is not None, trial.settings.threads, trial.settings.precision == "auto"


def _thread_counts(fast_cores: int) -> list[int]:
    """Return the powers of two up to `fast_cores`, and that number itself."""
    return sorted({fast_cores, *(2**power for power in range(fast_cores.bit_length()))})


def _p95_ms(candidate: Candidate) -> float:
    return 1000 * float(np.percentile([seconds for sample in candidate.samples for seconds in sample.seconds], 95))


def _joules(candidate: Candidate) -> float | None:
    """Measure the energy of one inference, beyond what the idle device uses."""
    executor = candidate.session.executor
    log = SensorLog(executor.sensors)
    schedule = Schedule(warmup=1, min_seconds=ENERGY_SECONDS)
    log.record_idle(ENERGY_SECONDS)
    with log.recording():
        timings = Timings(len(candidate.feeds)).gather(executor.measure(candidate.compiled, candidate.feeds, schedule))
    return account_for_energy(timings, log, {}).joules_per_inference
