"""The search behind `tune`: backend and precision first, then threads, then more turns for the leaders."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from palmtop.accuracy.agreement import Agreement
from palmtop.backends.events import Schedule
from palmtop.backends.settings import Settings
from palmtop.errors import DeviceError, PalmtopError, UnsupportedError
from palmtop.options import EXACT
from palmtop.profiling.executors import CompiledModel
from palmtop.profiling.executors.session import Session, with_backend
from palmtop.profiling.modes.energy import SensorLog, account_for_energy
from palmtop.profiling.modes.stability import crowding
from palmtop.profiling.request import spell_flags
from palmtop.profiling.timings import Timings
from palmtop.profiling.tuning.sampling import Candidate, play_round
from palmtop.records.tuning import CandidateResult, Goal
from palmtop.units import count

LEADERS, CLOSE, FINAL_ROUNDS = 4, 1.4, 5
"""So many settings, within this factor of the best, get so many more turns."""
TIE = 1.03
"""Among settings this close to the best, fp32 wins, then fewer threads, and then a fixed recipe over `auto`."""
ENERGY_SECONDS = 4.0


@dataclass
class Entry:
    settings: Settings
    player: Candidate | None = None
    agreement: Agreement | None = None
    joules: float | None = None
    faults: list[str] = field(default_factory=list)  # that no other thread count would mend
    is_finalist: bool = False


class Search:
    def __init__(self, session: Session, budget_mb: float = math.inf, deadline_ms: float | None = None) -> None:
        self._session, self.budget_mb, self.deadline_ms = session, budget_mb, deadline_ms
        self._entries: list[Entry] = []
        preset, can_sense = session.settings.preset, not session.executor.sensors.why_no_energy
        self.goal: Goal = (
            "memory" if preset == "low-memory" else "energy" if preset == "low-power" and can_sense else "latency"
        )

    def run(self, backends: list[str], precisions: list[str] | None, varies_threads: bool) -> None:
        """With no precisions named, all that each backend has. Only the first setting's error ends the search."""
        session = self._session
        for backend in backends:
            for precision in precisions or sorted(session.offer(backend).precisions, key=lambda name: name != EXACT):
                if precision != "auto" or precisions or session.can_pass_gate:
                    self._enter(with_backend(session.settings, backend)._replace(precision=precision))
        sound = [entry for entry in self.ranked() if not entry.faults]
        for entry in sound[:2] if varies_threads else ():
            if session.offer(entry.settings.backend).uses_threads:
                for threads in _thread_counts(session.executor.default_threads):
                    if threads != entry.settings.threads:
                        self._enter(entry.settings._replace(threads=threads), like=entry)
        if self.goal == "latency":
            self._play_finals()

    def ranked(self) -> list[Entry]:
        """Best first. Finalists come before the others, whose one turn may have been on a cooler device."""
        entries = sorted(self._entries, key=lambda entry: (*self._tier(entry), self._cost(entry)))
        rivals = [entry for entry in entries if self._tier(entry) == self._tier(entries[0])]
        if (ties := self._near_first(rivals, TIE)) and not self._objections(entries[0]):
            pick = min(ties, key=_simplicity)
            entries.sort(key=lambda entry: entry is not pick)
        return entries

    def candidates(self) -> list[CandidateResult]:
        return [
            CandidateResult(
                flags=spell_flags(entry.settings),
                backend=entry.settings.backend,
                precision=entry.settings.precision,
                threads=entry.settings.threads,
                latency_ms=entry.player.latency_ms if entry.player else None,
                p95_latency_ms=_p95_ms(entry.player) if entry.player else None,
                peak_memory_mb=entry.player.peak_mb if entry.player else None,
                joules_per_inference=entry.joules,
                turns=len(entry.player.turns) if entry.player else None,
                agreement=entry.agreement,
                objections=self._objections(entry),
            )
            for entry in self.ranked()
        ]

    def crowding(self) -> str | None:
        """On a busy machine fewer threads win, which they would not on an idle one."""
        players = [entry.player for entry in self._entries if entry.player]
        spare_cpus = self._session.executor.machine.usable_cpus - max(player.settings.threads for player in players)
        return crowding(median(turn.others_cores for player in players for turn in player.turns), spare_cpus)

    def _enter(self, settings: Settings, like: Entry | None = None) -> None:
        """`like` differs only in its threads, and so gives the same answers."""
        session, entry = self._session, Entry(settings)
        session.progress(f"Trying {spell_flags(settings)}")
        try:
            prepared = session.prepare(settings)
            if prepared.choice and prepared.choice.reason and self._has_tried(settings._replace(precision=EXACT)):
                raise UnsupportedError(f"it stays in {EXACT}, as {prepared.choice.reason}")
            player = Candidate(session, prepared)
            player.take_turn()
            entry.player, entry.agreement = player, like.agreement if like else session.agreement(prepared)
            if entry.agreement and not entry.agreement.passes_gate:
                entry.faults.append(f"does not pass the gate: {'; '.join(entry.agreement.failures)}")
            elif self.goal == "energy":
                entry.joules = _joules(player)
        except PalmtopError as error:
            if not self._entries or isinstance(error, DeviceError):
                raise
            entry.faults.append(str(error))
        self._entries.append(entry)

    def _has_tried(self, settings: Settings) -> bool:
        return any(entry.settings == settings for entry in self._entries)

    def _play_finals(self) -> None:
        """If the leaders then miss the deadline, the next best get their turns."""
        while leaders := self._near_first(sorted(filter(self._has_a_chance, self._entries), key=self._cost), CLOSE):
            players = [entry.player for entry in leaders[:LEADERS] if entry.player]
            if len(players) == 1 and self.deadline_ms is None:
                return
            self._session.progress(f"Timing the best {count(len(players), 'setting')} again")
            for entry in leaders[:LEADERS]:
                entry.is_finalist = True
            for _ in range(FINAL_ROUNDS):
                play_round(players)
            for player in players:
                del player.turns[0]  # taken minutes apart, and picked for being good
            if not all(map(self._objections, leaders[:LEADERS])):
                return

    def _has_a_chance(self, entry: Entry) -> bool:
        """The p95 of one short turn is too rough to rule a setting out."""
        if entry.is_finalist or entry.faults or entry.player is None:
            return False
        fits = (entry.player.peak_mb or 0) <= self.budget_mb
        return fits and entry.player.latency_ms <= (self.deadline_ms or math.inf)

    def _tier(self, entry: Entry) -> tuple[bool, bool]:
        return bool(self._objections(entry)), not entry.is_finalist

    def _near_first(self, entries: list[Entry], factor: float) -> list[Entry]:
        return [entry for entry in entries if self._cost(entry)[0] <= factor * self._cost(entries[0])[0] < math.inf]

    def _cost(self, entry: Entry) -> tuple[float, float]:
        """By the goal, and then by latency, which decides if the goal's figure could not be measured."""
        if entry.player is None:
            return math.inf, math.inf
        figures = {"latency": entry.player.latency_ms, "memory": entry.player.peak_mb, "energy": entry.joules}
        return figures[self.goal] or math.inf, entry.player.latency_ms

    def _objections(self, entry: Entry) -> list[str]:
        objections = list(entry.faults)
        if entry.player and (entry.player.peak_mb or 0) > self.budget_mb:
            objections.append(f"over the budget of {self.budget_mb} MB")
        if entry.player and self.deadline_ms and _p95_ms(entry.player) > self.deadline_ms:
            objections.append(f"p95 misses the deadline of {self.deadline_ms:g} ms")
        return objections


def settle_choices(session: Session) -> CompiledModel:
    """The session's setting, once what it leaves to measurement is settled: `-b auto`, and low-power's threads."""
    search, settings = Search(session), session.settings
    backends = backends_to_try(session) if settings.backend == "auto" else [settings.backend]
    varies_threads = search.goal == "energy" and "threads" not in session.request.given
    if len(backends) == 1 and not varies_threads:
        return session.prepare(settings._replace(backend=backends[0]))
    search.run(backends, [settings.precision], varies_threads)
    return next(entry.player.prepared for entry in search.ranked() if entry.player)


def backends_to_try(session: Session) -> list[str]:
    """One for each device, since `gpu` is another name for Vulkan or Metal."""
    first_for = {offer.devices[:1]: name for name, offer in reversed(session.offers.items())}
    return [name for name in session.offers if name in first_for.values()]


def _simplicity(entry: Entry) -> tuple[bool, int, bool]:
    """A fixed recipe is the same wherever its file is used, while `auto` chooses again."""
    return entry.agreement is not None, entry.settings.threads, entry.settings.precision == "auto"


def _thread_counts(fast_cores: int) -> list[int]:
    return sorted({fast_cores, *(2**power for power in range(fast_cores.bit_length()))})


def _p95_ms(player: Candidate) -> float:
    return 1000 * float(np.percentile([seconds for turn in player.turns for seconds in turn.seconds], 95))


def _joules(player: Candidate) -> float | None:
    executor = player.session.executor
    log, schedule = SensorLog(executor.sensors), Schedule(warmup=1, least_seconds=ENERGY_SECONDS)
    log.rest(ENERGY_SECONDS)
    with log.watching():
        timings = Timings(len(player.feeds)).gather(executor.measure(player.prepared, player.feeds, schedule))
    return account_for_energy(timings, log, {}).joules_per_inference
