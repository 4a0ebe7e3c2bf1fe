"""Stand-ins for the profiler's tests: a device with its own clock and scripted costs, and a tiny ONNX file."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from palmtop.backends.backend import Capabilities
from palmtop.backends.signature import InputSpec, OutputSpec, Signature
from palmtop.errors import UnsupportedError
from palmtop.events import Batch, Loaded
from palmtop.machines.sensors import Reading
from palmtop.options import ProfileOptions
from palmtop.profiling.executors import measure
from palmtop.profiling.executors.executor import CompiledModel, Executor
from palmtop.profiling.executors.local import LocalExecutor
from palmtop.profiling.executors.session import ProfilingSession
from palmtop.profiling.profile import profile_model
from palmtop.profiling.request import make_request

SIGNATURE = Signature((InputSpec("x", np.dtype("float32"), (1, 4), None, None),), {}, (OutputSpec("y"),))
REAL_INPUTS = [{"x": row} for row in np.random.default_rng(0).normal(size=(30, 1, 4)).astype(np.float32)]


def spec(name, shape, dtype="int64", default=None, table_rows=None):
    return SimpleNamespace(name=name, shape=shape, dtype=np.dtype(dtype), default=default, table_rows=table_rows)


def exact_outputs(feeds):
    return [{"y": np.resize(feed["x"], 64) + np.arange(64) / 20} for feed in feeds]


class NoSensors:
    read = Reading
    source = battery_joules = None
    why_no_energy = "no sensor"


@dataclass
class ScriptedExecutor(Executor):
    """Runs the real timing loop on a model that moves the clock: 0.2 s to load, then `seconds(run)` for each run.

    `run` has `settings`, `feed`, `process` and `number` (both from 0), `now`, and `idle`, the pause before it.
    """

    seconds: object
    peak_mb: object = lambda settings: 100.0  # while running; loading takes 20 more
    errors: dict = field(default_factory=dict)  # by precision: the noise in the outputs, or an exception
    backends: dict = field(default_factory=lambda: {"cpu": Capabilities(("core",), ("fp32", "int8"))})
    facts: dict = field(default_factory=dict)  # in place of those in `CompiledModel`, `Loaded` and `Batch`
    spans: object = None  # of a traced run
    default_threads: int = 2
    sensors: object = None
    now: float = 1.0
    runs: list = field(default_factory=list)
    processes: int = 0

    machine = LocalExecutor().machine.model_copy(update={"usable_cpus": 8})

    def __post_init__(self):
        self.sensors = self.sensors or NoSensors()  # Each executor has its own, since tests replace `read`.

    def read_signature(self, model):
        return SIGNATURE

    def available_backends(self):
        return self.backends

    def limits(self, settings):
        if "limits" not in self.facts:
            raise UnsupportedError("this device has no probe")
        return self.facts["limits"]

    def compile(self, job, progress):
        if isinstance(error := self.errors.get(job.settings.precision), Exception):
            raise error
        details = {"instruction_set": "none"}
        return self._with_facts(CompiledModel(job, SIGNATURE, details, None, None, None, None))

    def outputs(self, prepared, feeds):
        noise = self.errors.get(prepared.job.settings.precision, 0) * np.random.default_rng(1).normal(size=64)
        return [{"y": output["y"] + noise} for output in exact_outputs(feeds)]

    def measure(self, prepared, feeds, schedule):
        model, events, peak = ScriptedModel(self, prepared), [], self.peak_mb(prepared.job.settings)
        clock = measure.Clock(lambda: self.now, lambda: 2 * self.now, model.pause)
        try:
            with mock.patch.object(measure.memory, "mapped_mb", lambda suffix: None):  # slow in a large process
                measure.time_runs(model.load, feeds, schedule, self.now - 0.1, events.append, clock)
        finally:  # What was sent before an interruption arrives first.
            self.processes += 1
            for event in events:
                if isinstance(event, Loaded):
                    event = event._replace(loading_peak_mb=peak and peak + 20, peak_was_reset=True)
                if isinstance(event, Batch):
                    event = event._replace(peak_mb=peak, resident_mb=peak, others_cpu_seconds=None)
                yield self._with_facts(event)

    def session(self, model="model", progress=lambda message: None, **flags):
        request = make_request(model, **flags)
        session = ProfilingSession(request, self, progress, ExitStack())
        session.compile(session.settings)
        session._references = exact_outputs(session.workload.checked)
        return session

    def profile(self, model="model", on_frame=None, progress=lambda message: None, **flags):
        options = ProfileOptions(
            **{"advice_seconds": 0} | {name: flags.pop(name) for name in ProfileOptions._fields if name in flags}
        )
        return profile_model(self.session(model, progress, **flags), options.checked(), on_frame)

    def _with_facts(self, record):
        return record._replace(**{name: value for name, value in self.facts.items() if name in record._fields})


class ScriptedModel:
    from_cache = True

    def __init__(self, executor, prepared):
        self.executor, self.settings, self.details = executor, prepared.job.settings, prepared.details
        self.number, self.idle = 0, 0.0

    def load(self):
        self.executor.now += 0.2
        return self

    def pause(self, seconds):
        self.executor.now += seconds
        self.idle += seconds

    def run(self, feed):
        executor = self.executor
        run = SimpleNamespace(
            settings=self.settings,
            feed=feed,
            process=executor.processes,
            number=self.number,
            now=executor.now,
            idle=self.idle,
        )
        executor.runs.append(run)
        executor.now += executor.seconds(run)
        self.number, self.idle = self.number + 1, 0.0

    def trace(self, feed):
        if self.executor.spans is None:
            raise UnsupportedError("The scripted backend has no timers for its layers.")
        return self.executor.spans

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass


def scripted_report(latencies_ms, name="model", platform="generic", agreement=None, **facts):
    """The report of a first run of 0.5 s, two warm-up runs of 0.3 s and these runs."""
    seconds = [0.5, 0.3, 0.3, *(ms / 1000 for ms in latencies_ms)]
    executor = ScriptedExecutor(lambda run: seconds[run.number], facts=facts)
    report = executor.profile(name, platform=platform, threads=2, iterations=len(latencies_ms), warmup=2)
    return report.model_copy(update={"agreement": agreement})


def linear_model(batch="batch", width=64):
    weight = np.random.default_rng(0).normal(size=(width, width)).astype(np.float32)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "weight"], ["y"])],
        "linear",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, width])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [batch, width])],
        [numpy_helper.from_array(weight, "weight")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
