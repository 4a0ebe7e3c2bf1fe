"""Turns the flags that commands share into a checked request.

A flag that the user gives wins over a preset, and a preset wins over the file given with `--config`.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from palmtop.backends.backend import check_options
from palmtop.backends.registry import BACKENDS, exists_on
from palmtop.backends.settings import PRESETS, Settings, check_settings
from palmtop.errors import SettingsError
from palmtop.flags import FLAGS, Flags
from palmtop.options import DEFAULT_MODEL, PLATFORMS, AskedSizes, check_choice, parse_options, parse_shapes
from palmtop.profiling.config_file import read_config_file

if TYPE_CHECKING:
    from palmtop.accuracy.metric import Metric, MetricSource
    from palmtop.importers import ModelSource
    from palmtop.inputs.dataset import Dataset, InputSource


class UserRequest(NamedTuple):
    """What the user asked of a command, checked as far as is possible without the model or the device."""

    model: ModelSource
    platform: str
    settings: Settings  # Unless `has_threads`, its threads are this machine's default.
    has_threads: bool  # whether a flag, a preset or the config set the threads
    given: frozenset[str]  # the keywords of the flags that were given directly, not by a preset or the config
    dataset: Dataset | None
    sizes: AskedSizes
    tuned_on: object = None  # the config's `measured_on`, as JSON
    config: str | os.PathLike[str] | None = None
    metrics: tuple[Metric, ...] = ()

    def settings_for(self, default_threads: int) -> Settings:
        """The settings on a device that has so many fast cores."""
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
    """Combine the flags, and raise `SettingsError` for any that would be impossible on every device."""
    if unknown := [name for name in flags if name not in FLAGS]:
        raise SettingsError(f"There is no option called {unknown[0]!r}.")
    given = _given(model, flags)
    saved = read_config(model, flags)
    for preset in (saved.get("preset"), given.get("preset")):
        if preset is not None:
            check_choice("--preset", preset, list(PRESETS))
    if given.get("backend", saved.get("backend")) != saved.get("backend"):
        saved |= {"accelerator": None, "option": None}  # They belonged to the backend that is replaced.
    chosen: dict[str, Any] = saved | PRESETS.get(given.get("preset", ""), {}) | given

    platform = chosen.get("platform", "generic")
    check_choice("--platform", platform, PLATFORMS)
    chosen.setdefault("backend", "wasm" if platform == "web" else "cpu")
    fields = {name: chosen[name] for name in Settings._fields if name in chosen}
    settings = check_settings(**fields, options=parse_options(chosen.get("option")))
    if not exists_on(platform, settings.backend):
        needed = BACKENDS[settings.backend].platform
        raise SettingsError(f"-b {settings.backend} does not exist on {platform}. Use -p {needed}, or another backend.")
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


def read_config(model: ModelSource | None, flags: Flags) -> dict[str, Any]:
    """The flags that are saved in the `config` file, or none if no file is given."""
    path = flags.get("config")
    return {} if path is None else read_config_file(path, _given(model, flags))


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
