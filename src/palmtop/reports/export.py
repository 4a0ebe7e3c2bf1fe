"""The view of an `Export`: its files, and how they were checked."""

from collections.abc import Iterator

from palmtop.backends.registry import BROWSER_BACKENDS
from palmtop.records.export import Export
from palmtop.reports import phrases
from palmtop.reports.document import Column, Document, FieldList, Paragraph, Section, Span, StyledText, Table
from palmtop.units import count, size

RECORD = Export


def document(export: Export) -> Document:
    lines = [
        ("Setting", _setting(export)),
        ("Choice", phrases.choice(export.choice)),
        ("Check", _check(export)),
        ("Agreement", _agreement(export)),
        *((name, export.details[name]) for name in BROWSER_BACKENDS if name in export.details),
    ]
    sizes = [(file, size(num_bytes)) for file, num_bytes in export.file_bytes.items()]
    files = Table([Column("File"), Column("Size", numeric=True)], sizes)
    return Document(
        export.model_name,
        ["Exported ", Span(export.model_name, "strong"), f" for {export.target} to ", Span(export.folder, "strong")],
        [Section("", [FieldList(lines)]), Section("", [files, Paragraph("README.md says how to use it.")])],
    )


def rows(export: Export) -> Iterator[dict[str, object]]:
    for file, digest in export.files.items():
        yield {"file": file, "bytes": export.file_bytes[file], "xxh3_128": digest}


def _setting(export: Export) -> str:
    usual = "the device's fast cores" if export.backend == "cpu" else None
    threads = count(export.threads, "thread") if export.threads else usual
    parts = [
        export.backend,
        export.accelerator,
        export.precision,
        threads,
        export.preset and f"--preset {export.preset}",
    ]
    return ", ".join(filter(None, [*parts, *(f"{name}={value}" for name, value in export.options.items())]))


def _check(export: Export) -> StyledText:
    check = export.check
    if check is None:
        return Span(f"not run, because {export.why_unchecked}", "warning")
    instruction_set = export.details.get("instruction_set")
    instructions = f" ({instruction_set})" if instruction_set else ""
    return (
        f"{count(check.runs, 'run')} on {check.ran_on}{instructions}: "
        f"a relative error of at most {check.difference:.1e} against fp32"
    )


def _agreement(export: Export) -> StyledText:
    if export.agreement is None:
        is_exact = export.precision == "fp32" or (export.choice and export.choice.reason)
        return "" if is_exact else Span("not measured", "warning")
    elsewhere = "" if export.agreement_is_of_export else " (the same precisions, compiled for the exporting machine)"
    return [phrases.agreement(export.agreement), elsewhere]
