"""Helpers for the targets that ship the C library: Linux, Android and iOS."""

from collections.abc import Mapping, Sequence

from palmtop.errors import UnsupportedError
from palmtop.exporting.library import Library, Parts
from palmtop.exporting.local import find_launcher, run_here
from palmtop.exporting.targets import Exported, ExportRequest
from palmtop.exporting.targets.bundle import format_interface
from palmtop.graph import Array


def interface(request: ExportRequest, parts: Parts) -> str:
    """The README's listing of the model, followed by any caveat of its backend."""
    listing = format_interface(request, parts.signature, parts.native.options)
    return f"{listing}\n\n{parts.native.caveat}".rstrip()


def example_inputs(request: ExportRequest, parts: Parts) -> dict[str, Array]:
    """The inputs that the example program passes: the required ones, or all if those do not set every symbol."""
    needed = [spec for spec in parts.signature.inputs if spec.default is None]
    complete = set(parts.signature.limits) <= {dim for spec in needed for dim in spec.shape}
    return {spec.name: request.example[spec.name] for spec in (needed if complete else parts.signature.inputs)}


def runnable(library: Library, parts: Parts) -> Exported:
    """The export's result, with a way to run the library if this machine can, natively or under qemu."""
    details = dict(parts.native.details)
    try:
        launcher = find_launcher(library.platform)
    except UnsupportedError as reason:
        return Exported(None, str(reason), details)

    def run(feeds: Sequence[Mapping[str, Array]]) -> list[dict[str, Array]]:
        ran = run_here(library, feeds)
        details.update(ran.details)
        return ran.outputs

    return Exported(run, launcher.description, details, launcher.emulates)
