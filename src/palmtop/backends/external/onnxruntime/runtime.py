"""Runs a model in an ONNX Runtime session."""

from __future__ import annotations

import mmap
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from palmtop.backends.backend import Span
from palmtop.backends.external.common import EngineExecutable
from palmtop.backends.external.onnxruntime.library import ENGINE, import_onnxruntime, open_session, session_options

if TYPE_CHECKING:
    from palmtop.backends.cache import Artifact
    from palmtop.backends.settings import Settings
    from palmtop.graph import Array

MODEL, WEIGHTS = "model", "weights"
_TRACED_WARMUP, _MAX_TRACED, _TRACED_SECONDS = 2, 20, 1.0


class OnnxRuntimeExecutable(EngineExecutable):
    def __init__(self, artifact: Artifact, settings: Settings) -> None:
        super().__init__(ENGINE, artifact)
        self._artifact, self._settings = artifact, settings
        self._names = [spec.name for spec in self._signature.inputs]
        with ENGINE.loading():
            self._session = self._open(session_options(settings.threads))
        self._traces: dict[tuple[int, ...], list[list[Span]]] = {}
        self._details = {"engine": f"{ENGINE.title} {import_onnxruntime().__version__}"}

    def _run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        outputs: list[Array] = self._session.run(None, dict(zip(self._names, inputs, strict=True)))
        return outputs

    def _release(self) -> None:
        self._session = None

    def trace(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Span]:
        """A session gives up its profile only once, so one records several runs, which are handed out in turn."""
        with self._turn(inputs):
            if not self._traces.get(key := tuple(sizes)):
                self._traces = {key: self._record(dict(zip(self._names, inputs, strict=True)))}
            return self._traces[key].pop()

    def _open(self, options: Any) -> Any:
        manifest, sections = self._artifact
        levels = import_onnxruntime().GraphOptimizationLevel
        if self._settings.no_optimize or self._settings.no_fuse:
            level = levels.ORT_DISABLE_ALL if self._settings.no_optimize else levels.ORT_ENABLE_BASIC
            options.graph_optimization_level = level
        if "path" in manifest:
            return open_session(manifest["path"], options)
        if not (weights := sections.get(WEIGHTS)):
            return open_session(bytes(sections[MODEL]), options, manifest["without"])
        options.add_external_initializers_from_files_in_memory([manifest["weights_name"]], [weights], [len(weights)])
        options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
        session = open_session(bytes(sections[MODEL]), options, manifest["without"])
        if weights.readonly and isinstance(weights.obj, mmap.mmap):
            weights.obj.madvise(mmap.MADV_DONTNEED)  # It has packed them, and would now unmap a file of its own.
        return session

    def _record(self, feed: dict[str, Array]) -> list[list[Span]]:
        import json
        from pathlib import Path

        from palmtop.machines.drafts import draft_folder

        with draft_folder() as folder:
            options = session_options(self._settings.threads)
            options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
            session, start = self._open(options), time.perf_counter()
            for runs in range(_TRACED_WARMUP + _MAX_TRACED):
                session.run(None, feed)
                if runs >= _TRACED_WARMUP and time.perf_counter() - start > _TRACED_SECONDS:
                    break
            return self._spans(json.loads(Path(session.end_profiling()).read_bytes()))[_TRACED_WARMUP:]

    def _spans(self, events: list[dict[str, Any]]) -> list[list[Span]]:
        """Each run's event follows those of its nodes. Times are in microseconds."""
        from palmtop.backends.external.common.layers import LayerNames

        names, runs = LayerNames(self._artifact), []
        steps: list[tuple[str, str, int, int]] = []
        for event in events:
            if event["cat"] == "Node" and (step := event["name"].removesuffix("_kernel_time")) != event["name"]:
                steps.append((step, event["args"]["op_name"], event["ts"], event["dur"]))
            elif event["name"] == "model_run":
                start = event["ts"]
                runs.append([Span(names.find(x, op), op, (ts - start) / 1e6, dur / 1e6) for x, op, ts, dur in steps])
                steps = []
        return runs
