"""The search behind `tune`: backend and precision first, then threads, then more turns for the leaders."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from palmtop.backends import Settings
from palmtop.backends.events import Job
from palmtop.errors import DeviceError, PalmtopError, UnsupportedError
from palmtop.profiling.agreement import Agreement
from palmtop.profiling.modes.energy import SensorLog, account_for_energy
from palmtop.profiling.records import Candidate
from palmtop.profiling.request import spell_flags
from palmtop.profiling.session import EXACT, Session
from palmtop.profiling.stations import Prepared
from palmtop.profiling.timings import Timings
from palmtop.profiling.turns import Player, play_round

Goal = Literal["latency", "memory", "energy"]

LEADERS, CLOSE, FINAL_ROUNDS = 4, 1.4, 5
"""So many settings, within this factor of the best, get so many more turns."""
TIE = 1.03
"""Among settings this close to the best, the more exact wins, and then the one with fewer threads."""
ENERGY_SECONDS = 4.0


@dataclass
class Entry:
    settings: Settings
    player: Player | None = None
    agreement: Agreement | None = None
    joules: float | None = None
    faults: list[str] = field(default_factory=list)  # that no other thread count would mend


class Search:
    def __init__(self, session: Session, budget_mb: float = math.inf, deadline_ms: float | None = None) -> None:
        self._session, self._budget_mb, self._deadline_ms = session, budget_mb, deadline_ms
        self._entries: list[Entry] = []
        preset, can_sense = session.settings.preset, not session.station.sensors.why_no_energy
        self.goal: Goal = (
            "memory" if preset == "low-memory" else "energy" if preset == "low-power" and can_sense else "latency"
        )

    def run(self, backends: list[str], precisions: list[str] | None, varies_threads: bool) -> None:
        """With no precisions named, all that each backend has. Only the first setting's error ends the search."""
        session = self._session
        for backend in backends:
            for precision in precisions or sorted(session.offer(backend).precisions, key=lambda name: name != EXACT):
                if precision != "auto" or precisions or session.can_pass_gate:
                    self._enter(session.settings._replace(backend=backend, precision=precision))
        sound = [entry for entry in self.ranked() if not entry.faults]
        for entry in sound[:2] if varies_threads else ():
            if session.offer(entry.settings.backend).uses_threads:
                for threads in _thread_counts(session.station.default_threads):
                    if threads != entry.settings.threads:
                        self._enter(entry.settings._replace(threads=threads), like=entry)
        self._play_final()

    def ranked(self) -> list[Entry]:
        """Best first."""
        entries = sorted(self._entries, key=lambda entry: (bool(self._objections(entry)), self._cost(entry)))
        if ties := self._near_best(entries, TIE):
            pick = min(ties, key=lambda entry: (entry.agreement is not None, entry.settings.threads, self._cost(entry)))
            entries.sort(key=lambda entry: entry is not pick)
        return entries

    def candidates(self) -> list[Candidate]:
        return [
            Candidate(
                flags=spell_flags(entry.settings),
                backend=entry.settings.backend,
                precision=entry.settings.precision,
                threads=entry.settings.threads,
                latency_ms=entry.player.latency_ms if entry.player else None,
                p95_latency_ms=_p95_ms(entry.player) if entry.player else None,
                peak_memory_mb=entry.player.peak_mb if entry.player else None,
                joules_per_inference=entry.joules,
                agreement=entry.agreement,
                objections=self._objections(entry),
            )
            for entry in self.ranked()
        ]

    def _enter(self, settings: Settings, like: Entry | None = None) -> None:
        """`like` differs only in its threads, and so gives the same answers."""
        session, entry = self._session, Entry(settings)
        session.progress(f"Trying {spell_flags(settings)}")
        try:
            prepared = session.prepare(settings)
            if (
                prepared.choice
                and prepared.choice.reason
                and "precision" not in session.request.given
                and self._has(EXACT)
            ):
                raise UnsupportedError(f"it stays in {EXACT}, as {prepared.choice.reason}")
            player = Player(session, prepared)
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

    def _has(self, precision: str) -> bool:
        return any(entry.settings.precision == precision for entry in self._entries)

    def _play_final(self) -> None:
        leaders = [entry.player for entry in self._near_best(self.ranked(), CLOSE)[:LEADERS] if entry.player]
        if self.goal == "latency" and len(leaders) > 1:
            self._session.progress(f"Timing the best {len(leaders)} in turns")
            for _ in range(FINAL_ROUNDS):
                play_round(leaders)
            for player in leaders:
                del player.turns[0]  # taken minutes apart, and picked for being good

    def _near_best(self, entries: list[Entry], factor: float) -> list[Entry]:
        eligible = [entry for entry in entries if not self._objections(entry)]
        best = min((self._cost(entry)[0] for entry in eligible), default=0)
        return [entry for entry in eligible if self._cost(entry)[0] <= factor * best < math.inf]

    def _cost(self, entry: Entry) -> tuple[float, float]:
        """By the goal, and then by latency, which decides if the goal's figure could not be measured."""
        if entry.player is None:
            return math.inf, math.inf
        figures = {"latency": entry.player.latency_ms, "memory": entry.player.peak_mb, "energy": entry.joules}
        return figures[self.goal] or math.inf, entry.player.latency_ms

    def _objections(self, entry: Entry) -> list[str]:
        objections = list(entry.faults)
        if entry.player and (entry.player.peak_mb or 0) > self._budget_mb:
            objections.append(f"over the budget of {self._budget_mb} MB")
        if entry.player and self._deadline_ms and _p95_ms(entry.player) > self._deadline_ms:
            objections.append(f"p95 misses the deadline of {self._deadline_ms:g} ms")
        return objections


def settle_choices(session: Session) -> Prepared:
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


def _thread_counts(fast_cores: int) -> list[int]:
    return sorted({fast_cores, *(2**power for power in range(fast_cores.bit_length()))})


def _p95_ms(player: Player) -> float:
    return 1000 * float(np.percentile([seconds for turn in player.turns for seconds in turn.seconds], 95))


def _joules(player: Player) -> float | None:
    station = player.session.station
    log, job = SensorLog(station.sensors), Job(warmup=1, least_seconds=ENERGY_SECONDS)
    log.rest(ENERGY_SECONDS)
    with log.watching():
        timings = Timings(len(player.feeds)).gather(station.measure(player.prepared, player.feeds, job))
    return account_for_energy(timings, log, {}).joules_per_inference
