"""Compiles a model for a target, checks the result, and writes the export's folder with its manifest."""

from __future__ import annotations

import os
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import PurePath

from palmtop import importers
from palmtop.backends.native.platforms import PLATFORMS
from palmtop.backends.settings import SWITCHES
from palmtop.backends.signature import Signature
from palmtop.commands.export.checking import Verdict, judge
from palmtop.compiler import Compilation, Job
from palmtop.errors import PalmtopError
from palmtop.exporting import targets
from palmtop.exporting.folder import MANIFEST, ExportFolder, hashes
from palmtop.exporting.naming import identifier
from palmtop.exporting.targets.web.builds import CHOOSER
from palmtop.importers.paths import expand_home
from palmtop.inputs.sizes import BATCH, LENGTH, Interface
from palmtop.machines.process import Progress
from palmtop.options import EXACT, MEMORY_BUDGETS_MB
from palmtop.profiling.executors.session import criteria_of, workload_of
from palmtop.profiling.model_source import model_name
from palmtop.profiling.request import UserRequest
from palmtop.records.export import Export
from palmtop.records.profile import PrecisionChoice


def export_model(
    request: UserRequest, target: str, folder: ExportFolder, name: str | None, check: bool, progress: Progress
) -> Export:
    """Export the model into `folder`, which appears only if every step succeeds."""
    if _has_foreign_threads(request, target):
        progress(
            "The config was tuned on another kind of device, so its threads are left out: the export takes the fast "
            "cores. Give --threads, or tune with --device."
        )
        request = request._replace(has_threads=False)
    title = _public_name(request.model)
    name = identifier(name or title)
    request.load_inputs()
    settings = request.settings_for(default_threads=0)
    compilation = Compilation(_job(request), progress, PLATFORMS.get(target))
    exact = compilation.exact_graph
    signature = Signature.of(exact)
    interface = Interface.of(signature)
    workload = workload_of(request, interface)
    example = dict(zip((spec.name for spec in signature.inputs), signature.bind(workload.timed[0])[0], strict=True))
    graph = compilation.graph
    choice = compilation.choice

    about_example = {
        "inputs": workload.origin,
        "batch_size": interface.size_in([example], BATCH),
        "sequence_length": interface.size_in([example], LENGTH),
    }
    budget = MEMORY_BUDGETS_MB[request.platform]
    target_request = targets.ExportRequest(
        graph, settings, name, target, title, progress, example, about_example, budget
    )
    is_lowered = settings.precision != EXACT and not (choice and choice.reason)
    with folder.draft() as draft:
        progress(f"Compiling for {target}")
        exported = targets.find_target(target).export(target_request, draft)
        verdict = Verdict(why_unchecked="--no-check was given")
        if check:
            verdict = judge(
                target_request, exact, exported, workload, criteria_of(request), is_lowered or bool(settings.options)
            )
        if choice and is_lowered and verdict.agreement and not verdict.agreement.passes_gate:
            raise PalmtopError(
                f"The precisions that auto chose fail the gate once exported: {'; '.join(verdict.agreement.failures)}. "
                "Nothing was written. Name a --precision."
            )
        files = hashes(draft)
        record = Export(
            **verdict._asdict(),
            **settings.to_json(without=("threads", *SWITCHES)),
            created_at=datetime.now(UTC),
            palmtop_version=version("palmtop"),
            model_name=title,
            name=target_request.name,
            target=target,
            folder=folder.name,
            threads=settings.threads or None,
            details=dict(exported.details),
            choice=PrecisionChoice(**choice._asdict()) if choice else None,
            files=files,
            file_bytes={file: (draft / file).stat().st_size for file in files},
        )
        shipped = record.model_copy(update={"folder": PurePath(folder.name).name or "."})
        (draft / MANIFEST).write_text(shipped.model_dump_json(indent=2) + "\n", encoding="utf-8")
    return record


def _public_name(model: importers.ModelSource) -> str:
    """The model's name without its folders, which would reveal their owner once the export is published."""
    name = model_name(model)
    is_local = isinstance(model, str | os.PathLike) and expand_home(model).exists()
    return (PurePath(name).name or "model") if is_local else name


def _has_foreign_threads(request: UserRequest, target: str) -> bool:
    """Whether the threads come from a config tuned on another kind of device, and so say nothing of the target."""
    machine = request.tuned_on
    platform = PLATFORMS.get(target)
    if not (platform and isinstance(machine, dict) and request.has_threads) or "threads" in request.given:
        return False
    return (machine.get("platform") or "linux", machine.get("architecture")) != (platform.system, platform.architecture)


def _job(request: UserRequest) -> Job:
    """A web export with `-b auto` has a build for each backend, and `auto` chooses precisions for only one of them."""
    settings = request.settings._replace(backend=CHOOSER) if request.settings.backend == "auto" else request.settings
    return Job(request.model, settings, request.dataset, request.metrics)
