"""Advice that was tried: each other setting takes turns with the profiled one, and must pass the gate."""

import math
from collections.abc import Iterator

from palmtop.backends import Settings
from palmtop.backends.backend import built_backends
from palmtop.errors import PalmtopError
from palmtop.machines.process import OutOfTimeError, seconds_left, time_box
from palmtop.profiling.agreement import GATE_INPUTS, Agreement
from palmtop.profiling.options import PLATFORM_ACCELERATORS, Options
from palmtop.profiling.report import Advice
from palmtop.profiling.request import spell_flags
from palmtop.profiling.session import EXACT, Session
from palmtop.profiling.stations import Prepared
from palmtop.profiling.timings import Timings
from palmtop.profiling.turns import Player, play_round, ratio_of

WORTH_SAYING = 1.05  # in time or in memory
HOPELESS = 1.2  # A setting that takes this much longer in its first turn gets no more, unless it saves memory.
LEAST_ROUNDS, MOST_ROUNDS = 3, 8
SURE_ENOUGH = 0.25  # The interval's half-width, as a share of the gain.
_OUTCOMES = ("recommended", "unchecked", "untried", "rejected")


def sentence(advice: Advice) -> str:
    if advice.outcome == "recommended":
        return f"Use {advice.flags}: {advice.reason}."
    return f"{advice.outcome.capitalize()}: {advice.flags} {advice.reason}."


class Adviser:
    def __init__(
        self, session: Session, prepared: Prepared, timings: Timings, agreement: Agreement | None, options: Options
    ) -> None:
        self._session, self._prepared, self._options = session, prepared, options
        self._settings = prepared.subject.settings
        self._is_inaccurate = bool(agreement and not agreement.passes_gate and session.can_pass_gate)
        over_budget = (timings.peak_mb or 0) > options.budget_mb(session.request.platform)
        self._seeks_memory = options.mode == "memory" or over_budget

    def advise(self, advice: list[Advice]) -> None:
        """Adds to the list as it goes and keeps it in order, so that an interruption loses only the last trial."""
        if not self._options.advice_seconds:
            return
        with time_box(self._options.advice_seconds):
            for trial in self._trials():
                advice.append(trial)
                advice.sort(key=self._rank)

    def _trials(self) -> Iterator[Advice]:
        session, settings = self._session, self._settings
        try:
            offer = session.offer(settings.backend)
        except OutOfTimeError:
            return
        quick, slow = self._precisions(offer.precisions)
        found_one = False
        for precision in quick:
            yield (trial := self._try(settings._replace(precision=precision)))
            if found_one := trial.outcome in ("recommended", "unchecked"):
                slow = slow if precision != "int8" else []  # No mix is faster than int8 throughout.
                break
        if settings.no_fuse or settings.no_optimize:
            yield self._try(settings._replace(no_fuse=False, no_optimize=False))
        for threads in {1, session.station.default_threads} - {settings.threads} if offer.uses_threads else ():
            yield self._try(settings._replace(threads=threads))
        for backend, other in session.offers.items():
            if backend != settings.backend and settings.precision in other.precisions:
                yield self._try(settings._replace(backend=backend, accelerator=None, options=()))
        for precision in slow + [EXACT] * (self._is_inaccurate and not found_one and not slow):
            yield self._try(settings._replace(precision=precision))
        for backend in PLATFORM_ACCELERATORS.get(session.request.platform, ()):
            if backend in built_backends() and backend not in (settings.backend, *session.offers):
                reason = f"may be faster on {session.request.platform}, but cannot run where this was measured"
                yield Advice(flags=f"-b {backend}", outcome="untried", reason=reason)

    def _precisions(self, offered: tuple[str, ...]) -> tuple[list[str], list[str]]:
        """Fixed recipes, fastest first, and then `auto`, whose search may take all the time that is left."""
        ladder, current = ["int8", "bf16", "fp16"], self._settings.precision
        if self._is_inaccurate:
            ladder = [precision for precision in ladder if precision != current]
        elif current != EXACT:
            ladder = ladder[: ladder.index(current)] if current in ladder else []
        searches = bool(ladder) and "auto" in offered and self._session.can_pass_gate
        return [precision for precision in ladder if precision in offered], ["auto"] * searches

    def _try(self, settings: Settings) -> Advice:
        flags = spell_flags(settings, self._settings)
        try:
            if seconds_left() <= 0:
                raise OutOfTimeError
            self._session.progress(f"Trying {flags}")
            return self._judge(flags, self._session.prepare(settings))
        except OutOfTimeError:
            reason = f"did not fit in {self._options.advice_seconds:g} s: raise --advice-seconds, or run `palmtop tune`"
            return Advice(flags=flags, outcome="untried", reason=reason)
        except PalmtopError as error:
            return Advice(flags=flags, outcome="rejected", reason=f"cannot run: {str(error).rstrip('.')}")

    def _judge(self, flags: str, prepared: Prepared) -> Advice:
        if prepared.choice and prepared.choice.reason and not self._is_inaccurate:
            return Advice(flags=flags, outcome="rejected", reason=f"stays in {EXACT}, as {prepared.choice.reason}")
        period = 1 / self._options.pace if self._options.pace else 0.0
        current, other = (Player(self._session, each, period) for each in (self._prepared, prepared))
        play_round([current, other])
        saved = None if current.peak_mb is None or other.peak_mb is None else current.peak_mb - other.peak_mb
        is_smaller = bool(saved and other.peak_mb and saved > (WORTH_SAYING - 1) * other.peak_mb)
        is_needed = self._is_inaccurate and other.settings.precision != self._settings.precision
        is_wanted = is_needed or (is_smaller and self._seeks_memory)
        if is_wanted or other.latency_ms < HOPELESS * current.latency_ms:
            _play_until_sure(current, other)
        gain = ratio_of(current, other) if len(other.turns) > 1 else None
        speedup = current.latency_ms / other.latency_ms
        is_faster = bool(gain and gain.low > 1 and speedup >= WORTH_SAYING)
        is_slower = speedup < 1 / WORTH_SAYING and (gain is None or gain.high < 1)
        gains = is_faster or is_wanted or (is_smaller and speedup > 1 / WORTH_SAYING)
        agreement = self._session.agreement(prepared) if gains else None

        change = f"{speedup:.2f}x as fast" if is_faster else f"{1 / speedup:.2f}x as slow" if is_slower else "no faster"
        reason = f"{change} ({other.latency_ms:.3g} ms against {current.latency_ms:.3g} ms)"
        reason += f", {saved:.0f} MB less" if is_smaller else ""
        outcome, objection = self._verdict(agreement) if gains else ("rejected", "")
        return Advice(
            flags=flags,
            outcome=outcome,  # type: ignore[arg-type]
            reason=("is " if outcome != "recommended" else "") + reason + objection,
            speedup=speedup,
            speedup_interval=gain and (gain.low, gain.high),
            latency_ms=other.latency_ms,
            peak_memory_mb=other.peak_mb,
            memory_saved_mb=saved,
            agreement=agreement,
        )

    def _verdict(self, agreement: Agreement | None) -> tuple[str, str]:
        if agreement is None:
            return "recommended", ""
        if agreement.passes_gate:
            return "recommended", f", with agreement {agreement.mean:.5f} (worst {agreement.worst:.5f})"
        if self._session.can_pass_gate:
            return "rejected", f", but fails the gate: {'; '.join(agreement.failures)}"
        return "unchecked", f", but it takes {GATE_INPUTS} real --inputs to check its accuracy"

    def _rank(self, advice: Advice) -> tuple[int, float, float]:
        saved = round((advice.memory_saved_mb or 0) / 5) if self._seeks_memory else 0  # Peaks vary by a few MB.
        return _OUTCOMES.index(advice.outcome), -saved, -(advice.speedup or 0)


def _play_until_sure(current: Player, other: Player) -> None:
    """Stops on the interval's width, never on its verdict, which would find gains that are not there."""
    while len(other.turns) < MOST_ROUNDS:
        if seconds_left() <= 0:
            raise OutOfTimeError
        play_round([current, other])
        ratio = ratio_of(current, other)
        wanted = max(math.log(WORTH_SAYING), SURE_ENOUGH * abs(math.log(ratio.value)))
        if len(other.turns) >= LEAST_ROUNDS and ratio.margin <= wanted:
            return
