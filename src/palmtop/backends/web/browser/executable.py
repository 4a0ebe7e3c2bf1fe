"""A build that is loaded in a page, as Python runs it."""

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
_numbers = count()


class PageExecutable(Executable):
    def __init__(
        self, tab: AbstractContextManager[Page], artifact: Artifact, backend: str, options: Mapping[str, Any]
    ) -> None:
        self._artifact, self._folder = artifact, f"models/{next(_numbers)}"
        with ExitStack() as cleanup:
            self._page = page = cleanup.enter_context(tab)
            cleanup.callback(page.withdraw, self._folder)
            cleanup.callback(page.tell, DRIVER, "dispose", self._folder)
            page.call(DRIVER, "load", self._folder, *serve_build(page, self._folder, artifact, backend, options))
            # At exit the browser is about to go anyway.
            self._release = Finalizer(self, cleanup.pop_all().close, at_exit=False)

    def run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        outputs: list[Array] = self._page.call(DRIVER, "run", self._folder, inputs)
        return outputs

    def fastest(self, inputs: Sequence[Array], tries: int) -> tuple[list[Array], float]:
        """The outputs, and the seconds of the fastest of so many runs by the page's clock."""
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
    for name, path in (scripts(backends) | {DRIVER: Path(__file__).with_name(DRIVER)}).items():
        page.serve(name, path)


def serve_build(
    page: Page, folder: str, artifact: Artifact, backend: str, options: Mapping[str, Any]
) -> tuple[object, object]:
    """Gives the signature and the build, as `runtime/model.js` takes them."""
    serve_scripts(page, [backend])
    files = {}
    for name, content in data_files(artifact).items():
        page.serve(f"{folder}/{name}", content)
        files[name] = {"path": f"{folder}/{name}", "bytes": len(content)}
    build = {"backend": backend, "files": files, "options": options, "details": artifact.manifest["details"]}
    return artifact.manifest["signature"], build


def query_runtime(page: Page, backend: str) -> RuntimeInfo:
    """Raises `UnsupportedError` if that page's browser cannot run it."""
    serve_scripts(page, [backend])
    info: RuntimeInfo = page.call(f"{backend}/runtime.js", "capabilities")
    return info


def name_steps(times: Sequence[Sequence[float] | None], layer_table: LayerTable) -> list[Span]:
    """A step that had nothing to do has no time."""
    steps = zip(layer_table.steps, times, strict=True)
    return [Span(*layer_table.layers[layer][:2], time[0], time[1]) for layer, time in steps if time]
