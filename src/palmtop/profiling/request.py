"""From the options that commands share to checked settings: a flag wins over a preset, and that over a saved file."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, Unpack

from palmtop.backends.backend import check_options
from palmtop.backends.registry import BACKENDS, exists_on
from palmtop.backends.settings import PRESETS, Settings, check_settings
from palmtop.errors import SettingsError
from palmtop.importers.paths import printable
from palmtop.options import DEFAULT_MODEL, PLATFORMS, AskedSizes, check_choice, parse_options, parse_shapes
from palmtop.records.json_files import read_json

if TYPE_CHECKING:
    from palmtop.accuracy.metric import Metric, MetricSource
    from palmtop.importers import ModelSource
    from palmtop.inputs.dataset import Dataset, InputSource


class SettingFlags(TypedDict, total=False):
    """None means that the option was not given."""

    platform: str | None
    backend: str | None
    accelerator: str | None
    option: str | Sequence[str] | Mapping[str, object] | None
    precision: str | None
    threads: int | None
    inputs: InputSource | None
    metric: MetricSource | None
    config: str | os.PathLike[str] | None
    preset: str | None
    no_fuse: bool | None
    no_optimize: bool | None


class Flags(SettingFlags, total=False):
    batch_size: int | None
    seq_length: int | None
    shape: str | Sequence[str] | Mapping[str, Sequence[int]] | None


_PRESETS: dict[str | None, dict[str, Any]] = {
    None: {},
    "performance": {"precision": "auto", "threads": None},
    "balanced": {"precision": "auto", "threads": None},
    "low-power": {"precision": "auto", "threads": 1},
    "low-memory": {"precision": "auto", "threads": 1},
}
_OWN_INPUTS = ("generated", "built-in texts")  # as a workload calls those that nobody gave
_SAVED_TYPES = {"model": str, "inputs": str, "option": dict, "shape": dict, "no_fuse": bool, "no_optimize": bool}


class UserRequest(NamedTuple):
    model: ModelSource
    platform: str
    settings: Settings  # for this machine
    has_threads: bool  # rather than the device's default
    given: frozenset[str]  # the options that were given by themselves
    dataset: Dataset | None
    sizes: AskedSizes
    tuned_on: object = None  # the config's `measured_on`, as JSON
    config: str | os.PathLike[str] | None = None
    metrics: tuple[Metric, ...] = ()

    def settings_for(self, default_threads: int) -> Settings:
        return self.settings if self.has_threads else self.settings._replace(threads=default_threads)

    @property
    def inputs(self) -> InputSource | None:
        """The `inputs` argument as it was given."""
        return self.dataset.source if self.dataset else None

    def load_inputs(self) -> None:
        """Read the user's inputs now, so that a fault in them is found before any slow work."""
        if self.dataset:
            self.dataset.load()


def make_request(model: ModelSource | None = None, **flags: Unpack[Flags]) -> UserRequest:
    """Refuses whatever is impossible on any device, before any work."""
    if unknown := [name for name in flags if name not in Flags.__annotations__]:
        raise SettingsError(f"There is no option called {unknown[0]!r}.")
    given, saved = _given(model, flags), read_config(model, flags)
    for preset in (saved.get("preset"), given.get("preset")):
        if preset is not None:
            check_choice("--preset", preset, PRESETS)
    if given.get("backend", saved.get("backend")) != saved.get("backend"):
        saved |= {"accelerator": None, "option": None}  # They were the other backend's.
    chosen: dict[str, Any] = saved | _PRESETS[flags.get("preset")] | given

    platform = chosen.get("platform", "generic")
    check_choice("--platform", platform, PLATFORMS)
    settings = check_settings(
        chosen.get("backend", "wasm" if platform == "web" else "cpu"),
        chosen.get("precision", "fp32"),
        chosen.get("threads"),
        chosen.get("no_fuse", False),
        chosen.get("no_optimize", False),
    )._replace(
        accelerator=chosen.get("accelerator"), preset=chosen.get("preset"), options=parse_options(chosen.get("option"))
    )
    if settings.backend not in backends_for(platform, [settings.backend]):
        home = BACKENDS[settings.backend].platform
        raise SettingsError(f"-b {settings.backend} does not exist on {platform}. Use -p {home}, or another backend.")
    check_options(settings)
    sizes = AskedSizes(chosen.get("batch_size"), chosen.get("seq_length"), parse_shapes(chosen.get("shape")))
    return UserRequest(
        model=chosen.get("model", DEFAULT_MODEL),
        platform=platform,
        settings=settings,
        has_threads=chosen.get("threads") is not None,
        given=frozenset(given),
        dataset=_dataset(chosen.get("inputs")),
        sizes=sizes.checked(),
        tuned_on=chosen.get("tuned_on"),
        config=flags.get("config"),
        metrics=_metrics(flags.get("metric")),
    )


def spell_flags(settings: Settings, against: Settings | None = None) -> str:
    """What a user types for this setting, or to reach it from another."""
    flags = {"backend": "-b", "precision": "--precision", "threads": "--threads"}
    words = [
        f"{flag} {getattr(settings, name)}"
        for name, flag in flags.items()
        if against is None or getattr(settings, name) != getattr(against, name)
    ]
    switches = {"no_fuse": "--no-fuse", "no_optimize": "--no-optimize"}
    dropped = [flag for name, flag in switches.items() if getattr(against, name, False) and not getattr(settings, name)]
    return " ".join(words) or f"the same without {' and '.join(dropped)}"


def backends_for(platform: str, backends: Sequence[str]) -> list[str]:
    """Those that are not another platform's own."""
    return [name for name in backends if exists_on(platform, name)]


def read_config(model: ModelSource | None, flags: Flags) -> dict[str, Any]:
    """The settings in the flags' `config`, if there is one."""
    return {} if (path := flags.get("config")) is None else _read_config(path, _given(model, flags))


def _dataset(source: InputSource | None) -> Dataset | None:
    if source is None:
        return None
    from palmtop.inputs.dataset import Dataset

    return Dataset(source)


def _metrics(source: MetricSource | None) -> tuple[Metric, ...]:
    if source is None:
        return ()
    from palmtop.accuracy.metric import Metric

    return (Metric(source),)


def _given(model: ModelSource | None, flags: Flags) -> dict[str, Any]:
    return {name: value for name, value in {"model": model, **flags}.items() if value is not None and value != ()}


def _read_config(path: str | os.PathLike[str], given: Mapping[str, object]) -> dict[str, Any]:
    """Plain JSON rather than the typed record, whose import would double the time of a cached start."""
    name, remedy = printable(path), "Give a file that `palmtop tune` saved."
    record = read_json(path, lambda fault: SettingsError(f"{fault}. {remedy}"))
    if not isinstance(record, dict) or not isinstance(record.get("settings"), dict):
        raise SettingsError(f"{name} holds no tuned settings. {remedy}")
    if (version := record.get("schema_version", 1)) != 1:
        cause = "was saved by a newer palmtop" if isinstance(version, int) else f"has the schema_version {version!r}"
        raise SettingsError(f"{name} {cause}. Upgrade, or tune again.")
    saved = {option: value for option, value in record["settings"].items() if value is not None}
    if "metric" in saved:
        raise SettingsError(f"{name} names a metric, and code is never run because a file names it. Give --metric.")
    for option, value in saved.items():
        if option not in {"model", *Flags.__annotations__} - {"config"}:
            raise SettingsError(f"{name} has a setting called {option!r}, which is no option of palmtop's.")
        if not isinstance(value, _SAVED_TYPES.get(option, str | int)):
            raise SettingsError(f"{option} cannot be {json.dumps(value)} in {name}. {remedy}")
    if record["settings"].get("model", "") is None and "model" not in given:
        raise SettingsError(f"{name} was tuned on a ModelProto, which it does not hold. Give the same model again.")
    lacks_inputs = "inputs" not in {*saved, *given} and record.get("inputs", "generated") not in _OWN_INPUTS
    if lacks_inputs and given.get("precision", saved.get("precision")) == "auto":
        raise SettingsError(f"{name} was tuned on inputs that it does not hold. Give the same inputs again.")
    lacks_metric = record.get("metric") and "metric" not in given
    if lacks_metric and given.get("precision", saved.get("precision")) == "auto":
        raise SettingsError(f"{name} was tuned with the metric {record['metric']!r}. Give it again with --metric.")
    return saved | {"tuned_on": record.get("measured_on")}
