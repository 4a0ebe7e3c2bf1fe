"""Reads `--config`, the file of settings that `tune` saved.

It is read as plain JSON, because importing the typed record would double the time of a warm start.
"""

import json
import os
from collections.abc import Mapping
from types import UnionType
from typing import Any

from palmtop.errors import SettingsError
from palmtop.flags import FLAGS, Kind
from palmtop.importers.paths import printable
from palmtop.records.json_files import read_json

_REMEDY = "Give a file that `palmtop tune` saved."
_OWN_INPUTS = ("generated", "built-in texts")  # a workload's origin when the user gave no inputs
_JSON_TYPES: dict[Kind, type | UnionType] = {
    Kind.NAME: str | int,  # These two are checked more closely afterwards, as any flag is.
    Kind.COUNT: str | int,
    Kind.PATH: str,
    Kind.SWITCH: bool,
    Kind.PAIRS: dict,
}


def read_config_file(path: str | os.PathLike[str], given: Mapping[str, object]) -> dict[str, Any]:
    """The saved flags by keyword, and under `tuned_on` the machine that they were tuned on.

    `given` holds the user's other flags, which must supply whatever the file depends on but could not save.
    """
    name = printable(path)
    record = read_json(path, lambda fault: SettingsError(f"{fault}. {_REMEDY}"))
    if not isinstance(record, dict) or not isinstance(record.get("settings"), dict):
        raise SettingsError(f"{name} holds no tuned settings. {_REMEDY}")
    version = record.get("schema_version", 1)
    if version != 1:
        cause = "was saved by a newer palmtop" if isinstance(version, int) else f"has the schema_version {version!r}"
        raise SettingsError(f"{name} {cause}. Upgrade, or tune again.")
    saved = {keyword: value for keyword, value in record["settings"].items() if value is not None}
    _check_flags(name, saved)
    _check_nothing_is_missing(name, record, saved, given)
    return saved | {"tuned_on": record.get("measured_on")}


def _check_flags(name: str, saved: Mapping[str, object]) -> None:
    if "metric" in saved:
        raise SettingsError(f"{name} names a metric, and code is never run because a file names it. Give --metric.")
    for keyword, value in saved.items():
        if keyword not in FLAGS or keyword == "config":
            raise SettingsError(f"{name} has a setting called {keyword!r}, which is no option of palmtop's.")
        if not isinstance(value, _JSON_TYPES[FLAGS[keyword].kind]):
            raise SettingsError(f"{keyword} cannot be {json.dumps(value)} in {name}. {_REMEDY}")


def _check_nothing_is_missing(
    name: str, record: Mapping[str, Any], saved: Mapping[str, object], given: Mapping[str, object]
) -> None:
    """A file cannot hold a model or inputs that were only in memory, nor a metric."""
    if record["settings"].get("model", "") is None and "model" not in given:
        raise SettingsError(f"{name} was tuned on a ModelProto, which it does not hold. Give the same model again.")
    if given.get("precision", saved.get("precision")) != "auto":  # Only `auto` depends on the inputs and the metric.
        return
    if "inputs" not in {*saved, *given} and record.get("inputs", "generated") not in _OWN_INPUTS:
        raise SettingsError(f"{name} was tuned on inputs that it does not hold. Give the same inputs again.")
    if record.get("metric") and "metric" not in given:
        raise SettingsError(f"{name} was tuned with the metric {record['metric']!r}. Give it again with --metric.")
