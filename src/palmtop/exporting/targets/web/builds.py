"""Compiles a model for each of a web export's backends, and writes the data that their browser runtimes fetch."""

from pathlib import Path
from typing import Any

import xxhash

from palmtop.backends.cache import Section
from palmtop.backends.layer_table import SECTION
from palmtop.backends.settings import Settings
from palmtop.backends.web.browser.backend import find_browser_backend
from palmtop.errors import UnsupportedError
from palmtop.exporting.targets import ExportRequest
from palmtop.exporting.targets.web.example import in_fp32

ORDER = ("webgpu", "webnn", "wasm")
"""The order in which `auto` tries them. WebNN builds a graph for each new shape, and wasm works everywhere."""
CHOOSER = "wasm"
"""With `-b auto`, the backend that `--precision auto` chooses for. The others stay in fp32, since no gate checked
that mix of precisions on them."""
WHEN_CHOSEN = {"webgpu": {"accelerator": "gpu"}}
"""Options for a backend that `auto` picks. It asks for a real GPU: a software adapter is far slower than wasm."""


def write_builds(request: ExportRequest, folder: Path) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """Returns the builds as `runtime/choice.js` takes them, and the reason why `auto` left out each other backend."""
    asked = request.settings
    if asked.backend != "auto":
        return [_write_build(request, asked, folder)], {}
    builds = []
    left_out = {}
    for name in ORDER:
        request.progress(f"Compiling for {name}")
        stays_in_fp32 = asked.precision == "auto" and name != CHOOSER
        for_backend = request._replace(graph=in_fp32(request.graph)) if stays_in_fp32 else request
        try:
            settings = asked._replace(backend=name, precision="fp32" if stays_in_fp32 else asked.precision)
            builds.append(_write_build(for_backend, settings, folder))
        except UnsupportedError as error:
            left_out[name] = str(error)
    if not builds:
        raise UnsupportedError("\n".join(["No browser backend can take this model.", *left_out.values()]))
    return builds, left_out


def write_data(folder: Path, name: str, section: Section) -> dict[str, Any]:
    """Write a data file, and return its entry for `runtime/files.js`.

    The file's name includes its hash, so that no cache can mix two exports. A query string would not do, because many
    servers and CDNs ignore it.
    """
    path = folder / name
    digest = xxhash.xxh3_64()
    checksum = xxhash.xxh32()  # which JavaScript computes quickly
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:

        def write(data: memoryview) -> None:
            file.write(data)
            digest.update(data)
            checksum.update(data)

        section.produce(write)
    path = path.rename(path.with_stem(f"{path.stem}.{digest.hexdigest()}"))
    return {"path": path.relative_to(folder).as_posix(), "bytes": section.size, "checksum": checksum.intdigest()}


def _write_build(request: ExportRequest, settings: Settings, folder: Path) -> dict[str, Any]:
    name = settings.backend
    backend = find_browser_backend(name)
    manifest, sections = backend.build(request.graph, settings)
    return {
        "backend": name,
        "precision": settings.precision,
        "files": {file: write_data(folder, f"{name}/{file}", x) for file, x in sections.items() if file != SECTION},
        "options": backend.runtime_options(settings),
        "whenChosen": WHEN_CHOSEN.get(name, {}),
        "details": manifest["details"],
    }
