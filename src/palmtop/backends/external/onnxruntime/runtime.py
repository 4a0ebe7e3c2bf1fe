"""Runs a model in an ONNX Runtime session."""

from __future__ import annotations

import mmap
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from palmtop.backends.backend import Span
from palmtop.backends.external.common.executable import EngineExecutable
from palmtop.backends.external.onnxruntime.library import ENGINE, import_onnxruntime, open_session, session_options

if TYPE_CHECKING:
    from palmtop.backends.cache import Artifact
    from palmtop.backends.settings import Settings
    from palmtop.graph import Array

MODEL, WEIGHTS = "model", "weights"  # the sections of a build

# One profiling session makes this many warm-up runs, and then records runs until it reaches either limit.
_TRACE_WARMUP_RUNS = 2
_MAX_TRACED_RUNS = 20
_MAX_TRACE_SECONDS = 1.0


class OnnxRuntimeExecutable(EngineExecutable):
    def __init__(self, artifact: Artifact, settings: Settings) -> None:
        super().__init__(ENGINE, artifact)
        self._artifact = artifact
        self._settings = settings
        self._input_names = [spec.name for spec in self._signature.inputs]
        with ENGINE.loading():
            self._session = self._open(session_options(settings.threads))
        self._traces: dict[tuple[int, ...], list[list[Span]]] = {}  # recorded runs not yet returned, by their sizes
        self._details = {"engine": f"{ENGINE.title} {import_onnxruntime().__version__}"}

    def _run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        outputs: list[Array] = self._session.run(None, dict(zip(self._input_names, inputs, strict=True)))
        return outputs

    def _release(self) -> None:
        self._session = None

    def trace(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Span]:
        """A session gives up its profile only once, so each records several runs, and later calls return the rest."""
        key = tuple(sizes)
        with self._guarded(inputs):
            if not self._traces.get(key):
                self._traces = {key: self._record(dict(zip(self._input_names, inputs, strict=True)))}
            return self._traces[key].pop()

    def _open(self, options: Any) -> Any:
        manifest, sections = self._artifact
        levels = import_onnxruntime().GraphOptimizationLevel
        if self._settings.no_optimize:
            options.graph_optimization_level = levels.ORT_DISABLE_ALL
        elif self._settings.no_fuse:
            options.graph_optimization_level = levels.ORT_ENABLE_BASIC
        if "path" in manifest:
            return open_session(manifest["path"], options)
        weights = sections.get(WEIGHTS)
        if not weights:
            return open_session(bytes(sections[MODEL]), options, manifest["disabled_optimizers"])
        options.add_external_initializers_from_files_in_memory([manifest["weights_name"]], [weights], [len(weights)])
        options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
        session = open_session(bytes(sections[MODEL]), options, manifest["disabled_optimizers"])
        if weights.readonly and isinstance(weights.obj, mmap.mmap):
            # ONNX Runtime has repacked the weights. It would now unmap a file that it had opened itself, so dropping
            # these pages keeps the memory figures fair to it.
            weights.obj.madvise(mmap.MADV_DONTNEED)
        return session

    def _record(self, feed: dict[str, Array]) -> list[list[Span]]:
        """Make several runs in a new session that has profiling on, and return the spans of each."""
        import json
        from pathlib import Path

        from palmtop.machines.drafts import draft_folder

        with draft_folder() as folder:
            options = session_options(self._settings.threads)
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(folder, "profile"))
            session = self._open(options)
            start = time.perf_counter()
            for run in range(_TRACE_WARMUP_RUNS + _MAX_TRACED_RUNS):
                session.run(None, feed)
                if run >= _TRACE_WARMUP_RUNS and time.perf_counter() - start > _MAX_TRACE_SECONDS:
                    break
            events = json.loads(Path(session.end_profiling()).read_bytes())
        return self._spans(events)[_TRACE_WARMUP_RUNS:]

    def _spans(self, events: list[dict[str, Any]]) -> list[list[Span]]:
        """Split a profile into runs. The event of a run comes after those of its nodes. Times are in microseconds."""
        from palmtop.backends.external.common.layer_names import LayerNames

        names = LayerNames(self._artifact)

        def span(kernel: dict[str, Any], run_start: int) -> Span:
            kind = kernel["args"]["op_name"]
            layer = names.find(kernel["name"].removesuffix("_kernel_time"), kind)
            return Span(layer, kind, (kernel["ts"] - run_start) / 1e6, kernel["dur"] / 1e6)

        runs = []
        kernels = []
        for event in events:
            if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
                kernels.append(event)
            elif event["name"] == "model_run":
                runs.append([span(kernel, event["ts"]) for kernel in kernels])
                kernels = []
        return runs
