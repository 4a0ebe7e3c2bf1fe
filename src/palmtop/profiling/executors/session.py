"""One model on one executor, with the inputs and the fp32 outputs that all of its settings share."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from palmtop import hardware, importers
from palmtop.accuracy.agreement import GATE_INPUTS, Agreement
from palmtop.accuracy.gate import Criteria
from palmtop.accuracy.held_out import judge
from palmtop.backends.backend import Capabilities
from palmtop.backends.registry import exists_on, is_external
from palmtop.backends.settings import Settings
from palmtop.compiler import Job
from palmtop.errors import ModelError, SettingsError, UnsupportedError
from palmtop.importers.names import locate
from palmtop.inputs import Feed
from palmtop.inputs.dataset import Dataset
from palmtop.inputs.own_inputs import explaining_own_inputs
from palmtop.inputs.sizes import TOO_LARGE, Interface
from palmtop.inputs.workload import Workload, make_workload
from palmtop.machines.process import Progress
from palmtop.options import EXACT, silent
from palmtop.profiling.executors.executor import CompiledModel, Executor
from palmtop.profiling.executors.local import LocalExecutor
from palmtop.profiling.executors.selection import open_executor
from palmtop.profiling.model_source import outside_this_process
from palmtop.profiling.request import UserRequest

if TYPE_CHECKING:
    pass


class ProfilingSession:
    """Compiles one model with different settings on one executor, and measures each one's agreement with fp32."""

    def __init__(self, request: UserRequest, executor: Executor, progress: Progress, cleanup: ExitStack) -> None:
        self.name, self._source = cleanup.enter_context(outside_this_process(request.model))
        self.request = request._replace(model=self._source)
        self.executor = executor
        self.progress = progress
        self.settings = request.settings_for(executor.default_threads)
        self._cleanup = cleanup
        self._interface: Interface | None = None
        self._has_compiled = False

    def check_inputs(self) -> None:
        """Refuse a missing model, and inputs or sizes that do not fit. That takes reading it but not compiling it."""
        location = locate(self._source)
        is_missing = isinstance(location, Path) and not os.path.lexists(location)
        can_be_wrong = is_missing or self.request.inputs is not None or any(self.request.sizes)
        if not can_be_wrong:
            return
        try:
            signature = self.executor.read_signature(self._source)
        except (ModelError, UnsupportedError):
            if is_external(self.settings.backend):  # It may run what palmtop cannot read.
                return
            raise
        self._interface = Interface.of(signature)
        for feed in self.workload.timed:
            signature.bind(feed)

    def compile(self, settings: Settings) -> CompiledModel:
        """Compile the model with these settings, and install it on the executor's device."""
        job = Job(self._source, settings)
        if settings.precision == "auto":  # No other precision needs the inputs in the process that compiles.
            job = job._replace(dataset=self._dataset_on_disk, metrics=self.request.metrics)
        compiled = self.executor.compile(job, self.progress)
        interface = Interface.of(compiled.signature)
        if not self._has_compiled and interface != self._interface:
            # The passes found tighter limits than `check_inputs` knew, so the cached workload must be made again.
            vars(self).pop("workload", None)
        self._interface = interface
        self._has_compiled = True
        return compiled

    @property
    def interface(self) -> Interface:
        assert self._interface, "known once a setting has been compiled"
        return self._interface

    @cached_property
    def workload(self) -> Workload:
        return workload_of(self.request, self.interface)

    @property
    def can_pass_gate(self) -> bool:
        """Whether there are enough real inputs for any lower precision to pass the gate."""
        return self.workload.real and len(self.workload.checked) >= GATE_INPUTS

    @cached_property
    def backends(self) -> dict[str, Capabilities]:
        """The backends that are worth trying unasked: those of the platform, on real hardware."""
        return {
            name: capabilities
            for name, capabilities in self.executor.available_backends().items()
            if exists_on(self.request.platform, name) and not capabilities.software and not is_external(name)
        }

    def agreement(self, compiled: CompiledModel) -> Agreement | None:
        """Measure how well the outputs agree with fp32. It is None for a model that runs in fp32 itself."""
        if not trades_accuracy(compiled):
            return None
        self.progress(f"Measuring agreement with {EXACT}")
        feeds = self.workload.checked
        real = self.workload.real
        outputs = self.executor.outputs(compiled, feeds)
        return judge(feeds, outputs, self._references, real, self.criteria, chosen_by_auto=was_searched(compiled))

    @cached_property
    def criteria(self) -> Criteria:
        return criteria_of(self.request)

    @cached_property
    def _references(self) -> list[Feed]:
        """The fp32 outputs for the checked feeds, from this machine's CPU.

        If a third-party engine runs the model, it gives the references too, since palmtop may be unable to run it.
        """
        backend = self.settings.backend if is_external(self.settings.backend) else Settings().backend
        settings = self.settings._replace(
            backend=backend,
            precision=EXACT,
            threads=hardware.default_threads(),
            accelerator=None,
            preset=None,
            options=(),
        )
        here = LocalExecutor()
        return here.outputs(here.compile(Job(self._source, settings), silent), self.workload.checked)

    @cached_property
    def _dataset_on_disk(self) -> Dataset | None:
        dataset = self.request.dataset
        return self._cleanup.enter_context(dataset.on_disk()) if dataset else None


def trades_accuracy(compiled: CompiledModel) -> bool:
    """Whether the model may be less exact than fp32. A backend's own option can lower the precision too."""
    settings = compiled.job.settings
    stayed_exact = compiled.choice and compiled.choice.reason
    return bool(settings.options) or not (settings.precision == EXACT or stayed_exact)


def was_searched(compiled: CompiledModel) -> bool:
    """Whether `auto` chose its precisions on some of the inputs."""
    return compiled.choice is not None and compiled.choice.reason is None


def criteria_of(request: UserRequest) -> Criteria:
    """What the gate needs beyond its fixed limits: the user's metrics, and the model's class labels."""
    return Criteria(request.metrics, partial(importers.load_labels, request.model))


def workload_of(request: UserRequest, interface: Interface) -> Workload:
    """The feeds for the request's inputs and sizes."""
    load_tokenizer = partial(importers.load_tokenizer, request.model)
    load_preprocessing = partial(importers.load_preprocessing, request.model)
    try:
        return make_workload(interface, request.sizes, request.dataset, load_tokenizer, load_preprocessing)
    except MemoryError:
        raise SettingsError(TOO_LARGE) from None


@contextmanager
def open_session(request: UserRequest, device: str | None, progress: Progress) -> Iterator[ProfilingSession]:
    """Read the inputs, open the device's executor and check that the inputs fit the model, without compiling it."""
    request.load_inputs()
    with open_executor(device, request.platform, request.settings.backend) as executor, ExitStack() as cleanup:
        cleanup.enter_context(explaining_own_inputs(request.inputs))
        session = ProfilingSession(request, executor, progress, cleanup)
        session.check_inputs()
        yield session
