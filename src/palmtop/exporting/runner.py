"""Builds the program that runs an exported library on a device, writes its inputs, and parses its output.

The runner, c/runner.c, is the same for every model, and loads the same library that an app would.
"""

from base64 import b64decode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from palmtop.backends.backend import Span
from palmtop.backends.layer_table import LayerTable
from palmtop.backends.native.platforms import Platform
from palmtop.backends.signature import Signature
from palmtop.errors import DeviceError, InputError, ModelError, SettingsError, UnsupportedError
from palmtop.events import Batch, Event, Finished, Loaded, Schedule, Traced
from palmtop.exporting import toolchain
from palmtop.exporting.description import TYPES
from palmtop.exporting.library import Library
from palmtop.graph import Array

_MARK = "palmtop "  # starts each of the runner's lines, since a shell or a driver may print lines of its own
_FEED_ALIGNMENT = 128
_ERRORS = (None, SettingsError, ModelError, InputError, InputError, UnsupportedError)  # by `palmtop_status`


class Outputs(NamedTuple):
    """The model's outputs for one feed."""

    arrays: dict[str, Array]


class Files(NamedTuple):
    """Paths on the device. The library's path needs a slash, or `dlopen` searches the system's folders for it."""

    runner: str
    library: str
    weights: str
    feeds: str


class StreamCutError(DeviceError):
    """The runner's output stopped before its final line, because the process or the connection died."""


def build_runner(platform: Platform) -> bytes:
    return toolchain.link_executable(
        [toolchain.compile_source(toolchain.C_SOURCES / "runner.c", platform, {})], platform
    )


def write_feeds(path: Path, signature: Signature, feeds: Sequence[Mapping[str, Array]]) -> None:
    """Write the inputs in the format that c/feeds.h reads."""
    assert feeds

    def block(data: bytes) -> bytes:
        return data + bytes(-len(data) % _FEED_ALIGNMENT)

    def words(*values: int) -> bytes:
        return block(np.array(values, "<i8").tobytes())

    with path.open("wb") as file:
        file.seek(_FEED_ALIGNMENT)
        for array in (array for feed in feeds for array in signature.bind(feed)[0]):
            file.write(words(TYPES.index(array.dtype.name), array.ndim, array.nbytes, *array.shape))
            file.write(block(array.tobytes()))
        size = file.tell()
        file.seek(0)
        file.write(words(size, len(feeds)))


def arguments(
    files: Files,
    library: Library,
    schedule: Schedule | None,
    threads: int = 0,
    cpus: Iterable[int] = (),
    options: Mapping[str, str] | None = None,
) -> list[str]:
    """The runner's command line. With no schedule, it runs each feed once and prints the outputs.

    Keep its standard input open: the runner exits when that closes.
    """
    times = schedule or Schedule()
    numbers = times.warmup, times.iterations, times.min_seconds, times.period, times.traced, times.batch_seconds
    return [
        *(files.runner, files.library, library.name, files.weights, files.feeds),
        *(str(threads), ",".join(map(str, cpus)), str(int(schedule is None)), *map(str, numbers)),
        *(f"{name}={value}" for name, value in (options or {}).items()),
    ]


def read_stream(lines: Iterable[str], library: Library) -> Iterator[Event | Outputs]:
    """Yield an event as each of the runner's lines arrives, and `Finished` last.

    Each line must keep its newline, which shows that it was not cut short.
    """
    details: dict[str, str] = {}
    other_text = ""
    for line in lines:
        if not line.startswith(_MARK):
            other_text = line.strip() or other_text
            continue
        if not line.endswith("\n"):
            break
        kind, _, rest = line.removeprefix(_MARK).rstrip("\r\n").partition(" ")
        match kind:
            case "error":
                status, _, message = rest.partition(" ")
                raise (_ERRORS[int(status)] or DeviceError)(message)
            case "detail":
                name, _, value = rest.partition("=")
                details[name] = value
            case "loaded":
                load, first_run, since_start, peak, was_reset = map(float, rest.split())
                yield Loaded(load, first_run, since_start, _megabytes(peak), bool(was_reset))
            case "batch":
                cpu, peak, resident, busy, *times = map(float, rest.split())
                others = None if busy < 0 else max(0.0, busy - cpu)
                yield Batch(times[::2], times[1::2], cpu, _megabytes(peak), _megabytes(resident), others)
            case "steps":
                yield _traced(list(map(float, rest.split())), library.layer_table(details))
            case "outputs":
                yield Outputs(dict(zip(library.signature.output_names, map(_array, rest.split()), strict=True)))
            case "end":
                yield Finished(details, _megabytes(float(rest)))
                return
    raise StreamCutError(f"The model's process ended early{f': {other_text}' if other_text else '.'}")


def _traced(seconds: Sequence[float], layer_table: LayerTable | None) -> Traced:
    if not seconds:
        return Traced((), "this backend has no timer for each step on this device")
    if layer_table is None:
        layers = [(f"step {number}", "step") for number in range(1, len(seconds) + 1)]
    else:
        layers = [layer_table.layers[number][:2] for number in layer_table.steps]
    starts = accumulate(seconds[:-1], initial=0.0)
    return Traced([Span(*layer, *times) for layer, *times in zip(layers, starts, seconds, strict=True)])


def _array(text: str) -> Array:
    """Parse an output that the runner printed as its type, its dimensions and its data in base64."""
    kind, *shape, data = text.split(",")
    return np.frombuffer(bytearray(b64decode(data)), TYPES[int(kind)]).reshape([int(size) for size in shape])


def _megabytes(kilobytes: float) -> float | None:
    return None if kilobytes < 0 else kilobytes / 1024
