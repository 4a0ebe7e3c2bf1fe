"""The executor for a browser, on this machine or a phone. Models are compiled here, and timed in a fresh tab."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from palmtop import hardware
from palmtop.backends import roofline
from palmtop.backends.backend import Capabilities, find_backend
from palmtop.backends.cache import Artifact
from palmtop.backends.layer_table import SECTION, LayerTable
from palmtop.backends.registry import BROWSER_BACKENDS
from palmtop.backends.settings import Settings
from palmtop.backends.signature import Signature
from palmtop.backends.web.browser.backend import find_browser_backend
from palmtop.backends.web.browser.executable import (
    DRIVER,
    PageExecutable,
    name_steps,
    query_runtime,
    serve_build,
    serve_scripts,
)
from palmtop.backends.web.browser.probes import measure_limits_in
from palmtop.compiler import Compilation, Job
from palmtop.errors import PalmtopError, SettingsError, UnsupportedError
from palmtop.events import Batch, Event, Finished, Loaded, Schedule, Traced
from palmtop.inputs import Feed
from palmtop.machines import memory
from palmtop.machines.adb import Adb
from palmtop.machines.browser import Browser, launch
from palmtop.machines.description import describe
from palmtop.machines.link import Link
from palmtop.machines.page import Page
from palmtop.machines.phone_browser import PhoneBrowser
from palmtop.machines.process import Progress, call_in_fresh_process
from palmtop.machines.sensors import Sensors
from palmtop.profiling.executors.browser_usage import MEMORY_METHOD, MIN_CPU_SECONDS, BrowserUsage
from palmtop.profiling.executors.executor import LOCAL, CompiledModel, Executor, available_among
from palmtop.profiling.executors.local import LocalExecutor
from palmtop.profiling.executors.remote import machine_of
from palmtop.records.profile import Machine

_MODEL = "model"
_NO_MEMORY = "a page cannot see its own peak memory, and palmtop reads a browser's processes only on Linux"
_NO_CPU = f"it takes a browser on this machine, and {MIN_CPU_SECONDS} s of timed runs"
_PEAKS = ("peak_memory_mb", "memory.loading_peak_mb", "memory.running_peak_mb", "memory.within_budget")


@contextmanager
def open_browser(device: str) -> Iterator["BrowserExecutor"]:
    """Start the browser of this machine, or of a phone over adb, and close it afterwards."""
    kind, _, serial = device.partition(":")
    if device == LOCAL:
        here = LocalExecutor()
        with launch() as browser:
            yield BrowserExecutor(browser, here.machine, hardware.host(), here.default_threads, here.sensors)
    elif kind == "adb":
        adb = Adb(serial)
        with Link(adb) as link:
            phone = describe(link)
            machine = machine_of(phone, link.device)
            sensors = Sensors(link.probe, phone.system, phone.fast_cpus)
            yield BrowserExecutor(PhoneBrowser(adb, link), machine, phone.processor, len(phone.fast_cpus), sensors)
    else:
        raise SettingsError(f"palmtop cannot open a browser on {device!r}. Use local, adb or adb:SERIAL.")


class BrowserExecutor(Executor):
    def __init__(
        self, browser: Browser, host: Machine, processor: hardware.Processor, threads: int, sensors: Sensors
    ) -> None:
        self._browser = browser
        self._processor = processor
        self._threads = threads
        self._sensors = sensors
        self.backends = BROWSER_BACKENDS
        self._backend_features: dict[str, Any] = {}  # For a backend that cannot run, this holds the error.
        self._limits: dict[roofline.ProbePlan, roofline.HardwareLimits] = {}
        with self._tab() as page:
            details = {"browser": page.call("runtime/browser.js", "identify")["browser"]}
            if BrowserUsage(browser).peak_mb() is not None:
                details["memory"] = MEMORY_METHOD
            for name in self.backends:
                try:
                    self._backend_features[name] = query_runtime(page, name)
                except UnsupportedError as error:
                    self._backend_features[name] = error
        self._machine = host.model_copy(
            update={"platform": "web", "python_version": None, "details": details | host.details}
        )
        self.gaps = {
            **dict.fromkeys(_PEAKS, _NO_MEMORY),
            **dict.fromkeys(("cpu_usage_percent", "energy.cpu_ms_per_inference"), _NO_CPU),
            **({} if "memory" in details else {"memory.growth_mb": _NO_MEMORY}),
        }

    @property
    def machine(self) -> Machine:
        return self._machine

    @property
    def default_threads(self) -> int:
        return self._threads

    @property
    def sensors(self) -> Sensors:
        return self._sensors

    def features(self) -> dict[str, Any]:
        """Whether the browser has WebAssembly's SIMD and threads, and which WebGL renderer it uses."""
        with self._tab() as page:
            serve_scripts(page, ["wasm"])
            return dict(page.call(DRIVER, "features"))

    def backend_features(self, backend: str) -> Any:
        """What a backend's browser runtime found out about this browser. Raises the reason if it cannot run here."""
        if isinstance(found := self._backend_features[backend], PalmtopError):
            raise UnsupportedError(f"{self.machine.details['browser']} cannot run the {backend} backend. {found}")
        return found

    def capabilities(self, backend: str) -> Capabilities:
        return find_browser_backend(backend).capabilities_in(self.backend_features(backend))

    def available_backends(self) -> dict[str, Capabilities]:
        return available_among(self.backends, self.capabilities)

    def limits(self, settings: Settings) -> roofline.HardwareLimits:
        plan = find_backend(settings.backend).probe_plan(settings, self._processor)
        if plan not in self._limits:
            self._limits[plan] = measure_limits_in(self._tab(), plan)
        return self._limits[plan]

    def compile(self, job: Job, progress: Progress) -> CompiledModel:
        self.backend_features(job.settings.backend)  # It raises the reason if the browser cannot run the backend.
        # A model is compiled in a fresh process, to measure what that costs, and is then found here in the cache.
        cost = (None, None) if callable(job.model) else call_in_fresh_process(partial(_compile, job), progress)
        compilation = Compilation(job, progress)
        artifact = compilation.build()
        manifest = artifact.manifest
        stored = artifact.sections.get(SECTION)
        signature = Signature.from_json(manifest["signature"])
        layer_table = None if stored is None else LayerTable.from_section(stored)
        return CompiledModel(job, signature, manifest["details"], compilation.choice, layer_table, *cost, artifact)

    def measure(
        self, compiled: CompiledModel, feeds: Sequence[Feed], schedule: Schedule
    ) -> Generator[Event, None, None]:
        settings = compiled.job.settings
        arrays = [compiled.signature.bind(feed)[0] for feed in feeds]
        options = find_browser_backend(settings.backend).runtime_options(settings)
        asked = {"minSeconds": schedule.min_seconds, "batchSeconds": schedule.batch_seconds, **schedule._asdict()}
        opening = time.perf_counter()
        with self._tab() as page:
            opened = time.perf_counter() - opening
            usage = BrowserUsage(self._browser)
            page.call(DRIVER, "load", _MODEL, *serve_build(page, _MODEL, compiled.handle, settings.backend, options))
            loading_peak = usage.peak_mb()
            was_reset = usage.reset_peaks()
            load, first_run = page.call(DRIVER, "beginJob", _MODEL, arrays, asked)
            yield Loaded(load, first_run, opened + load + first_run, loading_peak, was_reset)

            page.call(DRIVER, "nextBatch", False)  # the warm-up
            usage.restart_cpu()
            # The page collects garbage before memory is read, or the garbage would look like a leak.
            watches_memory = not schedule.batch_seconds
            while batch := page.call(DRIVER, "nextBatch", watches_memory):
                starts, seconds = batch["starts"], batch["seconds"]
                cpu, others = usage.cpu_seconds(starts[-1] + seconds[-1])
                resident = usage.resident_mb() if watches_memory else None
                yield Batch(starts, seconds, cpu, usage.peak_mb(), resident, others)
            details = page.call(DRIVER, "endJob", _MODEL)
            try:
                for _ in range(schedule.traced):
                    times = page.call(DRIVER, "trace", _MODEL, arrays[0])
                    yield Traced(name_steps(times, compiled.layer_table) if compiled.layer_table else ())
            except UnsupportedError as error:
                yield Traced((), str(error))
            yield Finished(details)

    def outputs(self, compiled: CompiledModel, feeds: Sequence[Feed]) -> list[Feed]:
        signature = compiled.signature
        with self._loaded(compiled.handle, compiled.job.settings) as executable:
            return [dict(zip(signature.output_names, executable.run(*signature.bind(x)), strict=True)) for x in feeds]

    @contextmanager
    def _tab(self) -> Iterator[Page]:
        with self._browser.open() as page:
            serve_scripts(page, [])
            yield page

    @contextmanager
    def _loaded(self, artifact: Artifact, settings: Settings) -> Iterator[PageExecutable]:
        options = find_browser_backend(settings.backend).runtime_options(settings)
        with self._tab() as page:
            yield PageExecutable(nullcontext(page), artifact, settings.backend, options)


def _compile(job: Job, progress: Progress) -> tuple[float | None, float | None]:
    """Compile into the cache, and return the seconds and the peak memory, or None for both if it was there already."""
    start = time.perf_counter()
    compilation = Compilation(job, progress)
    compilation.build()
    return (None, None) if compilation.from_cache else (time.perf_counter() - start, memory.peak_mb())
