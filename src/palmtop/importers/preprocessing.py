"""How a model turns a photograph into its input, from transformers' or timm's settings."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL.Image import Resampling

from palmtop.errors import UnsupportedError
from palmtop.graph import FLOAT32, Array
from palmtop.importers.companions import find_companion
from palmtop.importers.config import Config
from palmtop.importers.file_names import CONFIG, PREPROCESSOR
from palmtop.importers.photographs import open_photograph

Size = tuple[int, ...]
"""A height and a width."""


@dataclass(frozen=True)
class Preprocessing:
    """The steps from a photograph to a model's input: resize, centre crop, scale and normalise.

    If `resize` is one number, it is the length of the shorter side. `round_margin` rounds the offset of the crop, which
    timm and transformers do differently.
    """

    resize: Size | int | None
    resample: Resampling
    crop: Size | None
    scale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    round_margin: Callable[[float], int]

    @property
    def size(self) -> Size | None:
        """The height and width of every result, or None if they depend on the photograph."""
        return self.crop or (None if isinstance(self.resize, int) else self.resize)

    def read(self, photograph: Path) -> Array:
        """Open and preprocess a photograph, giving float32 values of shape [3, height, width]."""
        image = open_photograph(photograph)
        if isinstance(self.resize, int):
            width, height = (self.resize * side // min(image.size) for side in image.size)
            image = image.resize((width, height), self.resample)
        elif self.resize:
            image = image.resize((self.resize[1], self.resize[0]), self.resample)
        if self.crop:
            height, width = self.crop
            left, top = self.round_margin((image.width - width) / 2), self.round_margin((image.height - height) / 2)
            image = image.crop((left, top, left + width, top + height))
        values = (np.asarray(image) * self.scale - self.mean) / self.std
        return np.ascontiguousarray(values.transpose(2, 0, 1), FLOAT32)


class _ProcessorDefaults(NamedTuple):
    """The defaults of one of transformers' image processors."""

    size: Size | int
    one_number_is_square: bool
    resample: Resampling
    crops: bool = False
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)


_CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
_CLIP_STD = (0.26862954, 0.26130258, 0.27577711)
_PROCESSORS = {
    "beit": _ProcessorDefaults(224, True, Resampling.BICUBIC),
    "bit": _ProcessorDefaults(224, False, Resampling.BICUBIC, crops=True, mean=_CLIP_MEAN, std=_CLIP_STD),
    "clip": _ProcessorDefaults(224, False, Resampling.BICUBIC, crops=True, mean=_CLIP_MEAN, std=_CLIP_STD),
    "convnext": _ProcessorDefaults(384, False, Resampling.BICUBIC),
    "deit": _ProcessorDefaults(256, True, Resampling.BICUBIC, crops=True),
    "mobilenetv1": _ProcessorDefaults(256, False, Resampling.BILINEAR, crops=True),
    "mobilenetv2": _ProcessorDefaults(256, False, Resampling.BILINEAR, crops=True),
    "siglip": _ProcessorDefaults((224, 224), False, Resampling.BICUBIC),
    "vit": _ProcessorDefaults(224, True, Resampling.BILINEAR),
}
_CONVNEXT_SQUASHES_FROM = 384
"""At this size and above, ConvNeXt's processor resizes straight to a square. Below it, it resizes and then crops."""
_RESAMPLINGS = {resampling.name.lower(): resampling for resampling in Resampling}


def read_preprocessing(location: Path | str) -> Preprocessing | None:
    model_path = find_companion(location, CONFIG)
    model = Config(model_path) if model_path else None
    if model and "pretrained_cfg" in model:
        return _from_timm(model.section("pretrained_cfg"))
    if path := find_companion(location, PREPROCESSOR):
        return _from_transformers(Config(path), model)
    return None


def _from_timm(config: Config) -> Preprocessing:
    _, *size = config.integers("input_size", (3, 224, 224), count=3)
    height, width = (int(side / _crop_fraction(config)) for side in size)
    squashes = config.choice("crop_mode", ["center", "squash"], "center") == "squash"
    if height != width and not squashes:
        raise config.unsupported("input_size", "It supports square sizes.")
    config.refuse("crop_border_pixels")
    return Preprocessing(
        resize=(height, width) if squashes else height,
        resample=_RESAMPLINGS[config.choice("interpolation", _RESAMPLINGS, "bicubic")],
        crop=tuple(size),
        scale=1 / 255,
        mean=config.numbers("mean", (0.485, 0.456, 0.406), count=3),
        std=_read_std(config, "std", (0.229, 0.224, 0.225)),
        round_margin=round,
    )


def _from_transformers(config: Config, model: Config | None) -> Preprocessing:
    kind = _processor_kind(config, model)
    defaults = _PROCESSORS[kind]
    config.refuse("do_pad")
    resize = (
        _read_size(config, "size", defaults.size, defaults.one_number_is_square)
        if config.flag("do_resize", True)
        else None
    )
    crop = (
        _read_size(config, "crop_size", 224, is_square=True) if config.flag("do_center_crop", defaults.crops) else None
    )
    if isinstance(crop, int):
        raise config.invalid("crop_size", "a height and a width")
    if kind == "convnext" and isinstance(resize, int):
        config.refuse("do_center_crop")
        crop = (resize, resize)
        resize = crop if resize >= _CONVNEXT_SQUASHES_FROM else int(resize / _crop_fraction(config))
    resample = config.integer("resample", int(defaults.resample), minimum=0)
    if resample > max(Resampling):
        raise config.invalid("resample", "the number of one of Pillow's filters")
    normalises = config.flag("do_normalize", True)
    return Preprocessing(
        resize=resize,
        resample=Resampling(resample),
        crop=crop,
        scale=config.number("rescale_factor", 1 / 255) if config.flag("do_rescale", True) else 1,
        mean=config.numbers("image_mean", defaults.mean, count=3) if normalises else (0,),
        std=_read_std(config, "image_std", defaults.std) if normalises else (1,),
        round_margin=math.floor,
    )


def _processor_kind(config: Config, model: Config | None) -> str:
    """The key into `_PROCESSORS`. The oldest files do not name their class, so it follows from the model's type."""
    name = config.string("image_processor_type", config.string("feature_extractor_type", ""))
    name = name or (model.string("model_type", "") if model else "")
    kind = "convnext" if name == "resnet" else re.sub("(ImageProcessor|FeatureExtractor).*|_", "", name).lower()
    if kind not in _PROCESSORS:
        raise UnsupportedError(
            f"{config.path} is for the image processor {name or 'of an unnamed class'}, and palmtop has those of "
            f"{', '.join(_PROCESSORS)}. Preprocess the photographs yourself and give them as an .npz."
        )
    return kind


def _read_size(config: Config, key: str, default: Size | int, is_square: bool) -> Size | int:
    """Read a height and a width, or the length of the shorter side. With `is_square`, one number gives both sides."""
    if not config.has_section(key):
        height, width = config.integers(key, default, count=2)
        is_pair = config.has_list(key) if key in config else isinstance(default, tuple)
        return (height, width) if is_square or is_pair else height
    section = config.section(key)
    if set(section) == {"shortest_edge"}:
        return section.integer("shortest_edge")
    if set(section) != {"height", "width"}:
        raise config.unsupported(key, "It supports shortest_edge, or height and width.")
    return section.integer("height"), section.integer("width")


def _crop_fraction(config: Config) -> float:
    fraction = config.number("crop_pct", 0.875)
    if not 0 < fraction <= 1:
        raise config.invalid("crop_pct", "above 0 and at most 1")
    return fraction


def _read_std(config: Config, key: str, default: tuple[float, ...]) -> tuple[float, ...]:
    deviations = config.numbers(key, default, count=3)
    if not all(deviations):
        raise config.invalid(key, "3 numbers above 0")
    return deviations
