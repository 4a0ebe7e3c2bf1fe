"""`palmtop.bench`."""

import os
from collections.abc import Callable, Mapping, Sequence

from palmtop.commands.protected_files import ProtectedFiles
from palmtop.commands.saving import run_and_save
from palmtop.options import MAX_RUNS, check_count, silent
from palmtop.profiling.bench.cases import select_cases
from palmtop.profiling.bench.running import run_bench
from palmtop.profiling.executors.selection import open_executor
from palmtop.profiling.request import make_request
from palmtop.records.bench import Bench


def bench(
    cases: str | Sequence[str] = (),
    *,
    platform: str | None = None,
    backend: str | None = None,
    device: str | None = None,
    accelerator: str | None = None,
    option: str | Sequence[str] | Mapping[str, object] | None = None,
    precision: str | None = None,
    threads: int | None = None,
    iterations: int | None = None,
    output: str | os.PathLike[str] | None = None,
    format: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Bench:
    """Check and time kernels, and give each one's share of the limits that are measured on the same device.

    `cases` are groups (`"matmul"`), ops (`"gelu"`) or cases with sizes (`"linear:128x768x3072"`). The report is saved
    only if `output` is given.
    """
    chosen = select_cases([cases] if isinstance(cases, str) else cases)
    if iterations is not None:
        check_count("--iterations", iterations, minimum=1, maximum=MAX_RUNS)
    request = make_request(
        platform=platform, backend=backend, accelerator=accelerator, option=option, precision=precision, threads=threads
    )

    def work() -> Bench:
        with open_executor(device, request.platform, request.settings.backend) as executor:
            settings = request.settings_for(executor.default_threads)
            return run_bench(executor, settings, chosen, iterations, progress or silent)

    return run_and_save(work, "bench", output, format, ProtectedFiles())
