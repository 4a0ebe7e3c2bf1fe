"""The record that `palmtop export` returns, and saves as the export's manifest."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from palmtop.accuracy.agreement import Agreement
from palmtop.records.profile import PrecisionChoice


class ExportCheck(BaseModel, frozen=True):
    """The result of running the exported files and comparing their outputs with the fp32 model's."""

    ran_on: str
    runs: int
    inputs: str
    difference: float
    """The largest relative error of any run and output: the norm of the error divided by that of the fp32 output."""


class Export(BaseModel, frozen=True, protected_namespaces=()):
    kind: Literal["export"] = "export"
    schema_version: Literal[1] = 1
    created_at: datetime
    palmtop_version: str
    model_name: str
    name: str
    """The name that the library, its functions and its class are given."""
    target: str
    folder: str
    backend: str
    precision: str
    threads: int | None
    """None if the export uses one thread for each fast core of the device that runs it."""
    accelerator: str | None
    preset: str | None
    options: dict[str, str]
    details: dict[str, str]
    choice: PrecisionChoice | None
    check: ExportCheck | None
    why_unchecked: str | None
    agreement: Agreement | None
    """None in fp32, or if the exporting machine cannot run the precision."""
    agreement_is_of_export: bool
    """Whether `agreement` was measured on the exported files, not on the same precisions compiled for this machine."""
    files: dict[str, str]
    """Each file's hash, by its path in the folder."""
    file_bytes: dict[str, int]
