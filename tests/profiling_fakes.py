"""Stand-ins for the profiler's tests: a model that takes scripted times, and a tiny ONNX file."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from palmtop.profiling.measure import Compiled, time_runs
from palmtop.profiling.options import Options
from palmtop.profiling.summary import summarize
from palmtop.profiling.workload import Workload


def spec(name, shape, dtype="int64", default=None, table_rows=None):
    return SimpleNamespace(name=name, shape=shape, dtype=np.dtype(dtype), default=default, table_rows=table_rows)


@dataclass
class ScriptedModel:
    """Moves its own clock: 0.2 s to load, then the given times. Two cores are busy throughout."""

    run_seconds: list
    now: float = 1.0
    feeds: list = field(default_factory=list)

    settings = SimpleNamespace(backend="scripted", precision="fp32", threads=2, no_fuse=False, no_optimize=False)
    from_cache = True
    choice = None
    details = property(lambda self: {"instruction_set": "none"})

    def load(self, progress):
        self.now += 0.2
        return self

    def run(self, feed):
        self.now += self.run_seconds[len(self.feeds)]
        self.feeds.append(feed)

    def time(self, feeds, warmup, progress=print):
        iterations = len(self.run_seconds) - 1 - warmup
        clocks = {"clock": lambda: self.now, "cpu_clock": lambda: 2 * self.now}
        return time_runs(self.load, feeds, progress, warmup=warmup, iterations=iterations, process_start=0.9, **clocks)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass


def scripted_report(latencies_ms, name="model", platform="generic", agreement=None, **measured):
    """The report of a first run of 0.5 s, two warm-up runs of 0.3 s and these runs. `measured` overrides timings."""
    feeds = [{"x": np.zeros((1, 4))}]
    timings = ScriptedModel([0.5, 0.3, 0.3, *(ms / 1000 for ms in latencies_ms)]).time(feeds, warmup=2)
    peaks = {"loading_peak_mb": 120.0, "running_peak_mb": 100.0, "last_peak_mb": 100.0}
    timings = type(timings)(**{**vars(timings), **peaks, **measured})
    options = Options(platform=platform, iterations=len(latencies_ms), warmup=2)
    compiled = Compiled((spec("x", ("batch", 4), "float32"),), {}, None, None)
    return summarize(name, options, compiled, Workload("generated", False, feeds, feeds), timings, agreement)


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
