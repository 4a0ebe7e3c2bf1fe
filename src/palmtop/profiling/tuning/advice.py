"""Finds a profile's advice by trying other settings, starting with those most likely to be better."""

from collections.abc import Iterator

from palmtop.accuracy.agreement import GATE_INPUTS, Agreement
from palmtop.backends.registry import PLATFORM_ACCELERATORS
from palmtop.backends.settings import Settings
from palmtop.errors import PalmtopError
from palmtop.flags import format_flags
from palmtop.machines.process import OutOfTimeError, seconds_left, time_box
from palmtop.options import EXACT, ProfileOptions
from palmtop.profiling.executors.executor import CompiledModel
from palmtop.profiling.executors.session import ProfilingSession
from palmtop.profiling.timings import Timings
from palmtop.profiling.tuning.ab_test import ABTest
from palmtop.profiling.tuning.sampling import Candidate
from palmtop.records.profile import Advice, Outcome

_PRECISIONS_BY_SPEED = ("int8", "bf16", "fp16", EXACT)  # the fastest first
_MATMUL_KINDS = ("Linear", "Conv", "MatMul", "Attention")
_OUTCOMES: tuple[Outcome, ...] = ("recommended", "unchecked", "untried", "rejected")  # the best first


class Adviser:
    """Runs an A/B test of each promising setting against the profiled one, and applies the gate to those that win."""

    def __init__(
        self,
        session: ProfilingSession,
        compiled: CompiledModel,
        timings: Timings,
        agreement: Agreement | None,
        options: ProfileOptions,
    ) -> None:
        self._session = session
        self._compiled = compiled
        self._agreement = agreement
        self._options = options
        self._settings = compiled.job.settings
        self._is_inaccurate = bool(agreement and not agreement.passes_gate and session.can_pass_gate)
        over_budget = (timings.peak_mb or 0) > options.budget_mb(session.request.platform)
        self._seeks_memory = options.mode == "memory" or over_budget

    def advise(self, advice: list[Advice]) -> None:
        """Add each result to `advice` at once and keep it sorted, so that an interruption loses only the last trial."""
        if not self._options.advice_seconds:
            return
        with time_box(self._options.advice_seconds):
            try:
                for trial in self._trials():
                    advice.append(trial)
                    advice.sort(key=self._rank)
            except (OutOfTimeError, PalmtopError) as error:  # raised while asking for the device's capabilities
                advice.append(Advice(flags="another setting", outcome="untried", reason=self._explain(error)))

    def _trials(self) -> Iterator[Advice]:
        """Try one setting after another. `auto` comes late, because its search may take all the remaining time."""
        session = self._session
        settings = self._settings
        supported = session.executor.capabilities(settings.backend).precisions if self._has_matmuls() else (EXACT,)
        precisions = self._precisions_to_try()
        better_precision = None
        for precision in (precision for precision in precisions if precision in supported):
            trial = self._try(settings._replace(precision=precision))
            yield trial
            if trial.outcome in ("recommended", "unchecked"):
                better_precision = precision
                break
        if not self._is_inaccurate:  # Otherwise these would fail the gate too.
            yield from map(self._try, self._in_the_same_precision())
        if session.can_pass_gate:
            # No mix of precisions is faster than int8 in every layer.
            if "auto" in supported and settings.precision != "auto" and precisions and better_precision != "int8":
                yield self._try(settings._replace(precision="auto"))
            if "int4" in supported and settings.precision != "int4" and self._seeks_memory and not self._is_inaccurate:
                yield self._try(settings._replace(precision="int4"))
        for backend in PLATFORM_ACCELERATORS.get(session.request.platform, ()):
            if backend not in (settings.backend, *session.backends):
                reason = f"may be faster on {session.request.platform}, but cannot run where this was measured"
                yield Advice(flags=f"-b {backend}", outcome="untried", reason=reason)

    def _has_matmuls(self) -> bool:
        """Whether the model has a matmul or convolution. Without one, a lower precision would only be refused."""
        layer_table = self._compiled.layer_table
        return not layer_table or any(kind in layer.kind for layer in layer_table.layers for kind in _MATMUL_KINDS)

    def _precisions_to_try(self) -> tuple[str, ...]:
        """The precisions to try until one is better: faster ones, or more exact ones if this one fails the gate."""
        current = self._settings.precision
        if current not in _PRECISIONS_BY_SPEED:
            return _PRECISIONS_BY_SPEED if self._is_inaccurate else ()
        position = _PRECISIONS_BY_SPEED.index(current)
        return _PRECISIONS_BY_SPEED[position + 1 :] if self._is_inaccurate else _PRECISIONS_BY_SPEED[:position]

    def _in_the_same_precision(self) -> Iterator[Settings]:
        """Yield the settings that differ from the current ones in their passes, their threads or their backend."""
        session = self._session
        settings = self._settings
        if settings.no_fuse or settings.no_optimize:
            yield settings._replace(no_fuse=False, no_optimize=False)
        if session.executor.capabilities(settings.backend).uses_threads:
            for threads in sorted({1, session.executor.default_threads} - {settings.threads}):
                yield settings._replace(threads=threads)
        for backend, capabilities in session.backends.items():
            if backend != settings.backend and settings.precision in capabilities.precisions:
                yield settings.with_backend(backend)

    def _try(self, settings: Settings) -> Advice:
        flags = format_flags(settings, self._settings)
        try:
            if seconds_left() <= 0:
                raise OutOfTimeError
            self._session.progress(f"Trying {flags}")
            return self._judge(flags, self._session.compile(settings))
        except OutOfTimeError as error:
            return Advice(flags=flags, outcome="untried", reason=self._explain(error))
        except PalmtopError as error:
            return Advice(flags=flags, outcome="rejected", reason=self._explain(error))

    def _explain(self, error: Exception) -> str:
        if isinstance(error, OutOfTimeError):
            return f"did not fit in {self._options.advice_seconds:g} s: raise --advice-seconds, or run `palmtop tune`"
        return f"cannot run: {str(error).rstrip('.')}"

    def _judge(self, flags: str, compiled: CompiledModel) -> Advice:
        settings = compiled.job.settings
        if compiled.choice and compiled.choice.reason and settings.precision != self._settings.precision:
            return Advice(flags=flags, outcome="rejected", reason=f"stays in {EXACT}, as {compiled.choice.reason}")
        period = 1 / self._options.pace if self._options.pace else 0.0
        current = Candidate(self._session, self._compiled, period)
        other = Candidate(self._session, compiled, period)
        test = ABTest(current, other, is_needed=self._is_inaccurate, seeks_memory=self._seeks_memory)
        test.run()
        outcome: Outcome = "rejected"
        agreement = None
        gate = ""
        if test.is_worthwhile:
            try:
                agreement = self._agreement_of(compiled)
                outcome, gate = self._verdict(agreement)
            except OutOfTimeError as error:
                outcome, gate = "unchecked", f", but checking its accuracy {self._explain(error)}"
        return Advice(
            flags=flags,
            outcome=outcome,
            reason=("" if outcome == "recommended" else "is ") + test.phrase + gate,
            speedup=test.speedup,
            speedup_interval=test.interval,
            latency_ms=other.latency_ms,
            peak_memory_mb=other.peak_mb,
            memory_saved_mb=test.saved_mb,
            agreement=agreement,
        )

    def _agreement_of(self, compiled: CompiledModel) -> Agreement | None:
        """Measure the agreement with fp32, or reuse the current one if only the threads differ, which keeps outputs."""
        if compiled.job.settings._replace(threads=self._settings.threads) == self._settings:
            return self._agreement
        return self._session.agreement(compiled)

    def _verdict(self, agreement: Agreement | None) -> tuple[Outcome, str]:
        """Return the outcome for a setting that won its A/B test, and the end of the phrase that explains it."""
        if agreement is None:
            return "recommended", ""
        if agreement.passes_gate:
            return "recommended", f", with agreement {agreement.mean:.5f} (worst {agreement.worst:.5f})"
        if self._session.can_pass_gate:
            return "rejected", f", but fails the gate: {'; '.join(agreement.failures)}"
        return "unchecked", f", but it takes {GATE_INPUTS} real --inputs to check its accuracy"

    def _rank(self, advice: Advice) -> tuple[int, float, float]:
        """A sort key: the outcome, then the memory saved if that is sought, then the speed-up."""
        saved = round((advice.memory_saved_mb or 0) / 5) if self._seeks_memory else 0  # Peaks vary by a few MB.
        return _OUTCOMES.index(advice.outcome), -saved, -(advice.speedup or 0)
