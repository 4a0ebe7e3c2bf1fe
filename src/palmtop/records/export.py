"""What `palmtop export` returns, and saves as the export's manifest."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from palmtop.accuracy.agreement import Agreement
from palmtop.records.profile import PrecisionChoice


class Check(BaseModel, frozen=True):
    """The exported files themselves, run beside the model in fp32."""

    ran_on: str
    runs: int
    inputs: str
    difference: float
    """The largest of any run and output: the length of the error over that of the fp32 output."""


class Export(BaseModel, frozen=True, protected_namespaces=()):
    kind: Literal["export"] = "export"
    schema_version: Literal[1] = 1
    created_at: datetime
    palmtop_version: str
    model_name: str
    name: str
    """That the library, its functions and its class are named after."""
    target: str
    folder: str
    backend: str
    precision: str
    threads: int | None
    """None if the device's fast cores decide."""
    accelerator: str | None
    preset: str | None
    options: dict[str, str]
    details: dict[str, str]
    choice: PrecisionChoice | None
    check: Check | None
    why_unchecked: str | None
    agreement: Agreement | None
    """None in fp32, or if nothing here can run the precision."""
    agreement_is_of_export: bool
    """Otherwise it is of the same precisions compiled for this machine, which could run every input."""
    files: dict[str, str]
    """The hash of each, by its path in the folder."""
    file_bytes: dict[str, int]
