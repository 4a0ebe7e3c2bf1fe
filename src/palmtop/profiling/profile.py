"""Profiles a model: compiles it, times it, checks its accuracy and looks for advice.

The most important figures are measured first, so that an interrupted profile still has them.
"""

from collections.abc import Callable
from contextlib import nullcontext

from palmtop.backends.settings import Settings
from palmtop.errors import DeviceError, InputError, PalmtopError, cut_short
from palmtop.events import Batch, Schedule
from palmtop.inputs import Feed
from palmtop.inputs.workload import evenly_spaced
from palmtop.options import ProfileOptions
from palmtop.profiling.executors.session import ProfilingSession, trades_accuracy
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
"""A callback for the realtime mode. It gets each run's milliseconds, and whether the run missed its deadline."""


def profile_model(session: ProfilingSession, options: ProfileOptions, on_frame: OnFrame | None = None) -> Report:
    session.progress(f"Loading {session.name}")
    compiled = settle_choices(session)
    feeds = _largest_first(evenly_spaced(session.workload.timed, options.iterations))
    backend = compiled.job.settings.backend
    # The default backend is known to use threads, which saves the second that it takes to ask for capabilities.
    uses_threads = backend == Settings().backend or session.executor.capabilities(backend).uses_threads
    log = energy.SensorLog(session.executor.sensors)
    found = Findings(compiled, feeds, Timings(len(feeds)), log, uses_threads)
    try:
        _time_runs(session, options, found, on_frame)
        _measure_limits(session, found)
        found.agreement = session.agreement(compiled)
        Adviser(session, compiled, found.timings, found.agreement, options).advise(found.advice)
    except (KeyboardInterrupt, PalmtopError) as stop:
        if not found.timings.seconds or isinstance(stop, InputError):
            raise
        found.interrupted = True
        unreached = ["layers", "layers.roofline"]
        if trades_accuracy(compiled):
            unreached.append("agreement")
        found.gaps = dict.fromkeys(unreached, "the run was interrupted") | found.gaps
        raise cut_short(stop, summarize(session, options, found)) from None
    return summarize(session, options, found)


def _time_runs(session: ProfilingSession, options: ProfileOptions, found: Findings, on_frame: OnFrame | None) -> None:
    """Do the timed runs that the mode calls for, and record them in `found`."""
    measures_energy = options.mode == "energy"
    schedule = Schedule(
        warmup=options.warmup,
        iterations=options.iterations,
        min_seconds=options.duration or (energy.DEFAULT_SECONDS if measures_energy else 0.0),
        period=1 / options.pace if options.pace else 0.0,
        traced=min(TRACED_RUNS, options.iterations) if options.mode == "performance" else 0,
    )
    if options.mode == "memory":
        schedule = schedule._replace(batch_seconds=0.0)
    if not schedule.traced:
        found.gaps["layers"] = "--mode performance measures them"
    timings = found.timings
    last_progress = 0.0

    def watch(batch: Batch) -> None:
        nonlocal last_progress
        if on_frame and options.pace:
            _, delays = frames_and_delays(batch.starts, batch.seconds, options.pace)
            for seconds, delay in zip(batch.seconds, delays, strict=True):
                on_frame(1000 * seconds, bool(delay > schedule.period))
        elif timings.elapsed - last_progress >= _PROGRESS_SECONDS:
            if schedule.min_seconds:
                goal = f", {timings.elapsed:.0f} of {schedule.min_seconds:g} s"
            else:
                goal = f" of {schedule.iterations}"
            session.progress(f"Timed {len(timings.seconds)} runs{goal}")
            last_progress = timings.elapsed

    if measures_energy and not found.log.sensors.why_no_energy:
        session.progress("Measuring idle power")
        found.log.record_idle(schedule.min_seconds)
    span = f" for at least {schedule.min_seconds:g} s" if schedule.min_seconds else ""
    session.progress(f"Timing {schedule.iterations} runs{span}, after {schedule.warmup} to warm up")
    # Reading sensors takes a core for a moment, so only the mode that needs them reads while the model is timed.
    found.log.read()
    with found.log.recording() if measures_energy else nullcontext():
        timings.gather(session.executor.measure(found.compiled, found.feeds, schedule), watch)
    found.log.read()


def _measure_limits(session: ProfilingSession, found: Findings) -> None:
    """Measure the device's roofline, if there are layer timings to compare with it."""
    if found.compiled.layer_table and any(trace.spans for trace in found.timings.traces):
        session.progress("Measuring the device's limits")
        try:
            found.limits = session.executor.limits(found.compiled.job.settings)
        except DeviceError:
            raise
        except PalmtopError as error:
            found.gaps["layers.roofline"] = str(error)


def _largest_first(feeds: list[Feed]) -> list[Feed]:
    """Rotate the largest feed to the front, so that the first run reaches peak memory and that feed is traced."""
    largest = max(range(len(feeds)), key=lambda i: sum(array.size for array in feeds[i].values()))
    return feeds[largest:] + feeds[:largest]
