"""Loads a build in a browser page, and runs it from Python through `driver.js`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from palmtop.backends.backend import Executable, Span
from palmtop.backends.cache import Artifact
from palmtop.backends.web.browser.files import data_files, scripts
from palmtop.machines.interrupts import Finalizer
from palmtop.machines.page import Page

if TYPE_CHECKING:
    from palmtop.backends.layer_table import LayerTable
    from palmtop.graph import Array

RuntimeInfo: TypeAlias = dict[str, Any]
"""What the `capabilities()` of a backend's browser runtime reported in one browser. Each backend has its own keys."""

DRIVER = "driver.js"
_model_numbers = count()


class PageExecutable(Executable):
    """A model in a page. It enters `tab`, and leaves it when it is closed or collected."""

    def __init__(
        self, tab: AbstractContextManager[Page], artifact: Artifact, backend: str, options: Mapping[str, Any]
    ) -> None:
        self._artifact = artifact
        self._folder = f"models/{next(_model_numbers)}"  # where its files are served, and its name in the driver
        with ExitStack() as cleanup:
            self._page = page = cleanup.enter_context(tab)
            cleanup.callback(page.withdraw, self._folder)
            cleanup.callback(page.tell, DRIVER, "dispose", self._folder)
            page.call(DRIVER, "load", self._folder, *serve_build(page, self._folder, artifact, backend, options))
            # Nothing needs releasing at exit, when the browser is about to close anyway.
            self._release = Finalizer(self, cleanup.pop_all().close, at_exit=False)

    def run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        outputs: list[Array] = self._page.call(DRIVER, "run", self._folder, inputs)
        return outputs

    def fastest(self, inputs: Sequence[Array], tries: int) -> tuple[list[Array], float]:
        """Run the model `tries` times. Returns the outputs, and the seconds of the fastest run by the page's clock."""
        outputs, seconds = self._page.call(DRIVER, "fastest", self._folder, inputs, tries)
        return outputs, seconds

    def trace(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Span]:
        return name_steps(self._page.call(DRIVER, "trace", self._folder, inputs), self._layer_table)

    @property
    def details(self) -> dict[str, str]:
        details: dict[str, str] = self._page.call(DRIVER, "details", self._folder)
        return details

    def close(self) -> None:
        self._release()

    @cached_property
    def _layer_table(self) -> LayerTable:
        from palmtop.backends.layer_table import SECTION, LayerTable

        return LayerTable.from_section(self._artifact.sections[SECTION])


def serve_scripts(page: Page, backends: Sequence[str]) -> None:
    """Let the page fetch the driver, the shared JavaScript, and the browser runtimes of these backends."""
    for name, path in (scripts(backends) | {DRIVER: Path(__file__).with_name(DRIVER)}).items():
        page.serve(name, path)


def serve_build(
    page: Page, folder: str, artifact: Artifact, backend: str, options: Mapping[str, Any]
) -> tuple[object, object]:
    """Let the page fetch a build's files. Returns the signature and the build, as `runtime/model.js` takes them."""
    serve_scripts(page, [backend])
    files = {}
    for name, content in data_files(artifact).items():
        page.serve(f"{folder}/{name}", content)
        files[name] = {"path": f"{folder}/{name}", "bytes": len(content)}
    build = {"backend": backend, "files": files, "options": options, "details": artifact.manifest["details"]}
    return artifact.manifest["signature"], build


def query_runtime(page: Page, backend: str) -> RuntimeInfo:
    """Ask a backend's browser runtime what it can do in this page. Raises `UnsupportedError` if it cannot run."""
    serve_scripts(page, [backend])
    info: RuntimeInfo = page.call(f"{backend}/runtime.js", "capabilities")
    return info


def name_steps(times: Sequence[Sequence[float] | None], layer_table: LayerTable) -> list[Span]:
    """Give each step's start and seconds its layer's name and kind. A step that did nothing has no time to name."""
    spans = []
    for index, time in zip(layer_table.steps, times, strict=True):
        if time:
            layer = layer_table.layers[index]
            spans.append(Span(layer.name, layer.kind, start=time[0], seconds=time[1]))
    return spans
