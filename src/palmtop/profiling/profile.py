"""One profile: compile, time, check and advise, in the order that the figures matter."""

from collections.abc import Callable
from contextlib import nullcontext

from palmtop.backends.events import Batch, Schedule
from palmtop.backends.settings import Settings
from palmtop.errors import DeviceError, InputError, PalmtopError, cut_short
from palmtop.inputs import Feed
from palmtop.inputs.workload import spread
from palmtop.options import Options
from palmtop.profiling.executors.session import Session, trades_accuracy
from palmtop.profiling.modes import energy
from palmtop.profiling.modes.realtime import frames_and_delays
from palmtop.profiling.summary import Findings, summarize
from palmtop.profiling.timings import Timings
from palmtop.profiling.tuning.advice import Adviser
from palmtop.profiling.tuning.search import settle_choices
from palmtop.records.profile import Report

TRACED_RUNS = 15
_PROGRESS_SECONDS = 2.0

OnFrame = Callable[[float, bool], None]
"""Told each paced run's milliseconds, and whether it missed its deadline."""


def profile_model(session: Session, options: Options, on_frame: OnFrame | None = None) -> Report:
    session.progress(f"Loading {session.name}")
    prepared = settle_choices(session)
    feeds = _largest_first(spread(session.workload.timed, options.iterations))
    backend = prepared.job.settings.backend
    uses_threads = backend == Settings().backend or session.offer(backend).uses_threads  # Asking takes a second.
    found = Findings(prepared, feeds, Timings(len(feeds)), energy.SensorLog(session.executor.sensors), uses_threads)
    try:
        _time(session, options, found, on_frame)
        _measure_limits(session, found)
        found.agreement = session.agreement(prepared)
        Adviser(session, prepared, found.timings, found.agreement, options).advise(found.advice)
    except (KeyboardInterrupt, PalmtopError) as stop:
        if not found.timings.seconds or isinstance(stop, InputError):
            raise
        found.interrupted = True
        unreached = ("layers", "layers.roofline", *["agreement"] * trades_accuracy(prepared))
        found.gaps = dict.fromkeys(unreached, "the run was interrupted") | found.gaps
        raise cut_short(stop, summarize(session, options, found)) from None
    return summarize(session, options, found)


def _time(session: Session, options: Options, found: Findings, on_frame: OnFrame | None) -> None:
    senses = options.mode == "energy"
    schedule = Schedule(
        warmup=options.warmup,
        iterations=options.iterations,
        least_seconds=options.duration or energy.DEFAULT_SECONDS * senses,
        period=1 / options.pace if options.pace else 0.0,
        traced=min(TRACED_RUNS, options.iterations) if options.mode == "performance" else 0,
    )
    if options.mode == "memory":
        schedule = schedule._replace(batch_seconds=0.0)
    if not schedule.traced:
        found.gaps["layers"] = "--mode performance measures them"
    timings, last_told = found.timings, 0.0

    def watch(batch: Batch) -> None:
        nonlocal last_told
        if on_frame and options.pace:
            _, delays = frames_and_delays(batch.starts, batch.seconds, options.pace)
            for seconds, delay in zip(batch.seconds, delays, strict=True):
                on_frame(1000 * seconds, bool(delay > schedule.period))
        elif timings.elapsed - last_told >= _PROGRESS_SECONDS:
            goal = (
                f"{timings.elapsed:.0f} of {schedule.least_seconds:g} s"
                if schedule.least_seconds
                else f"of {schedule.iterations}"
            )
            session.progress(f"Timed {len(timings.seconds)} runs{', ' if schedule.least_seconds else ' '}{goal}")
            last_told = timings.elapsed

    if senses and not found.log.sensors.why_no_energy:
        session.progress("Measuring idle power")
        found.log.rest(schedule.least_seconds)
    span = f" for at least {schedule.least_seconds:g} s" if schedule.least_seconds else ""
    session.progress(f"Timing {schedule.iterations} runs{span}, after {schedule.warmup} to warm up")
    # Reading sensors takes a core for a moment, so only the mode that needs them reads while the model is timed.
    found.log.read()
    with found.log.watching() if senses else nullcontext():
        timings.gather(session.executor.measure(found.prepared, found.feeds, schedule), watch)
    found.log.read()


def _measure_limits(session: Session, found: Findings) -> None:
    if found.prepared.layer_table and any(trace.spans for trace in found.timings.traces):
        session.progress("Measuring the device's limits")
        try:
            found.limits = session.executor.limits(found.prepared.job.settings)
        except DeviceError:
            raise
        except PalmtopError as error:
            found.gaps["layers.roofline"] = str(error)


def _largest_first(feeds: list[Feed]) -> list[Feed]:
    """So that the first run takes all the memory that any will, and the traced runs are those that matter most."""
    largest = max(range(len(feeds)), key=lambda i: sum(array.size for array in feeds[i].values()))
    return feeds[largest:] + feeds[:largest]
