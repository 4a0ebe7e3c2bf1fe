"""Advice that was tried: which other settings are worth a trial, in the order that they are likely to gain."""

from collections.abc import Iterator

from palmtop.accuracy.agreement import GATE_INPUTS, Agreement
from palmtop.backends.settings import Settings
from palmtop.errors import PalmtopError
from palmtop.machines.process import OutOfTimeError, seconds_left, time_box
from palmtop.options import EXACT, PLATFORM_ACCELERATORS, Options
from palmtop.profiling.executors import CompiledModel
from palmtop.profiling.executors.session import Session, with_backend
from palmtop.profiling.request import spell_flags
from palmtop.profiling.timings import Timings
from palmtop.profiling.tuning.ab_test import ABTest
from palmtop.profiling.tuning.sampling import Candidate
from palmtop.records.profile import Advice, Outcome

_LADDER = ("int8", "bf16", "fp16", EXACT)  # the fastest first
_PRODUCTS = ("Linear", "Conv", "MatMul", "Attention")
_OUTCOMES: tuple[Outcome, ...] = ("recommended", "unchecked", "untried", "rejected")  # the best first


class Adviser:
    def __init__(
        self, session: Session, prepared: CompiledModel, timings: Timings, agreement: Agreement | None, options: Options
    ) -> None:
        self._session, self._prepared, self._agreement, self._options = session, prepared, agreement, options
        self._settings = prepared.job.settings
        self._is_inaccurate = bool(agreement and not agreement.passes_gate and session.can_pass_gate)
        over_budget = (timings.peak_mb or 0) > options.budget_mb(session.request.platform)
        self._seeks_memory = options.mode == "memory" or over_budget

    def advise(self, advice: list[Advice]) -> None:
        """Adds to the list as it goes and keeps it in order, so that an interruption loses only the last trial."""
        if not self._options.advice_seconds:
            return
        with time_box(self._options.advice_seconds):
            try:
                for trial in self._trials():
                    advice.append(trial)
                    advice.sort(key=self._rank)
            except (OutOfTimeError, PalmtopError) as error:  # in finding out what the device offers
                advice.append(Advice(flags="another setting", outcome="untried", reason=self._excuse(error)))

    def _trials(self) -> Iterator[Advice]:
        """`auto` comes late, as its search may take all the time that is left."""
        session, settings = self._session, self._settings
        offered = session.offer(settings.backend).precisions if self._has_products() else (EXACT,)
        ladder = self._ladder()
        reached = None
        for precision in (precision for precision in ladder if precision in offered):
            yield (trial := self._try(settings._replace(precision=precision)))
            if trial.outcome in ("recommended", "unchecked"):
                reached = precision
                break
        if not self._is_inaccurate:  # or they would fail the gate too
            yield from map(self._try, self._in_the_same_precision())
        if session.can_pass_gate:
            # No mix is faster than int8 throughout.
            if "auto" in offered and settings.precision != "auto" and ladder and reached != "int8":
                yield self._try(settings._replace(precision="auto"))
            if "int4" in offered and settings.precision != "int4" and self._seeks_memory and not self._is_inaccurate:
                yield self._try(settings._replace(precision="int4"))
        for backend in PLATFORM_ACCELERATORS.get(session.request.platform, ()):
            if backend not in (settings.backend, *session.offers):
                reason = f"may be faster on {session.request.platform}, but cannot run where this was measured"
                yield Advice(flags=f"-b {backend}", outcome="untried", reason=reason)

    def _has_products(self) -> bool:
        """Without any, each lower precision would be compiled only to be refused."""
        layer_table = self._prepared.layer_table
        return not layer_table or any(kind in layer.kind for layer in layer_table.layers for kind in _PRODUCTS)

    def _ladder(self) -> tuple[str, ...]:
        """The fixed recipes to try until one gains: the faster ones, or the more exact if this one fails the gate."""
        current = self._settings.precision
        if current not in _LADDER:
            return _LADDER if self._is_inaccurate else ()
        rung = _LADDER.index(current)
        return _LADDER[rung + 1 :] if self._is_inaccurate else _LADDER[:rung]

    def _in_the_same_precision(self) -> Iterator[Settings]:
        session, settings = self._session, self._settings
        if settings.no_fuse or settings.no_optimize:
            yield settings._replace(no_fuse=False, no_optimize=False)
        if session.offer(settings.backend).uses_threads:
            for threads in sorted({1, session.executor.default_threads} - {settings.threads}):
                yield settings._replace(threads=threads)
        for backend, offer in session.offers.items():
            if backend != settings.backend and settings.precision in offer.precisions:
                yield with_backend(settings, backend)

    def _try(self, settings: Settings) -> Advice:
        flags = spell_flags(settings, self._settings)
        try:
            if seconds_left() <= 0:
                raise OutOfTimeError
            self._session.progress(f"Trying {flags}")
            return self._judge(flags, self._session.prepare(settings))
        except OutOfTimeError as error:
            return Advice(flags=flags, outcome="untried", reason=self._excuse(error))
        except PalmtopError as error:
            return Advice(flags=flags, outcome="rejected", reason=self._excuse(error))

    def _excuse(self, error: Exception) -> str:
        if isinstance(error, OutOfTimeError):
            return f"did not fit in {self._options.advice_seconds:g} s: raise --advice-seconds, or run `palmtop tune`"
        return f"cannot run: {str(error).rstrip('.')}"

    def _judge(self, flags: str, prepared: CompiledModel) -> Advice:
        settings = prepared.job.settings
        if prepared.choice and prepared.choice.reason and settings.precision != self._settings.precision:
            return Advice(flags=flags, outcome="rejected", reason=f"stays in {EXACT}, as {prepared.choice.reason}")
        period = 1 / self._options.pace if self._options.pace else 0.0
        current, other = (Candidate(self._session, each, period) for each in (self._prepared, prepared))
        duel = ABTest(current, other, is_needed=self._is_inaccurate, seeks_memory=self._seeks_memory)
        duel.play()
        outcome: Outcome = "rejected"
        agreement, gate = None, ""
        if duel.is_worthwhile:
            try:
                agreement = self._agreement_of(prepared)
                outcome, gate = self._verdict(agreement)
            except OutOfTimeError as error:
                outcome, gate = "unchecked", f", but checking its accuracy {self._excuse(error)}"
        return Advice(
            flags=flags,
            outcome=outcome,
            reason=("" if outcome == "recommended" else "is ") + duel.phrase + gate,
            speedup=duel.speedup,
            speedup_interval=duel.interval,
            latency_ms=other.latency_ms,
            peak_memory_mb=other.peak_mb,
            memory_saved_mb=duel.saved_mb,
            agreement=agreement,
        )

    def _agreement_of(self, prepared: CompiledModel) -> Agreement | None:
        """Threads do not change the answers."""
        if prepared.job.settings._replace(threads=self._settings.threads) == self._settings:
            return self._agreement
        return self._session.agreement(prepared)

    def _verdict(self, agreement: Agreement | None) -> tuple[Outcome, str]:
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
