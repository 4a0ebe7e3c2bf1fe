"""Finds photographs in a folder, and opens them as a viewer would show them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION

from palmtop.errors import InputError
from palmtop.importers.files import refuse_lfs_pointer

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")
# Pillow cannot read an iPhone's HEIC files. They are listed so that they are refused, not passed over in silence.
_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm",
    ".heic", ".heif",
)  # fmt: skip
_WHITE_IS_ZERO = 0
_OVERSHOOT = 0.1  # Resizing and sharpening leave floats a little outside 0 to 1.


def is_photograph(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def find_photographs(folder: Path) -> list[Path]:
    """The sorted paths of the photographs in a folder and its subfolders. Hidden files and folders are left out."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    found = []
    visited = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # a link back to a folder that was already read
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(parent, name) for name in files if not name.startswith(".") and is_photograph(Path(name))]
    if not found:
        raise InputError(f"{folder} holds no photographs. Give a folder of images, such as JPEG or PNG files.")
    return sorted(found)


def open_photograph(path: Path) -> Image.Image:
    """Open a photograph as 8-bit RGB, rotated as its EXIF data says, and with white behind any transparency."""
    refuse_lfs_pointer(path, InputError)
    try:
        with Image.open(path, formats=_FORMATS) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode in ("I", "F") or image.mode.startswith("I;16"):
                image = _eight_bit_grey(path, image, stored)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot read the image {path}: {error.strerror}.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:  # all of these are Pillow's
        cause = "not a format that palmtop reads" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"Cannot read the image {path} ({cause}). Save it as JPEG or PNG, or remove it.") from None


def _eight_bit_grey(path: Path, image: Image.Image, stored: Image.Image) -> Image.Image:
    """Scale a grey image of more than 8 bits down to 8. Pillow's own conversion would clip the values at 255.

    `stored` is the open file that `image` came from, which has the TIFF tags.
    """
    values = np.asarray(image)
    tags: Mapping[int, Any] = getattr(stored, "tag_v2", {})
    if image.mode == "F":
        white = 1
    elif image.mode == "I" and stored.format == "TIFF":  # Signed or 32-bit measurements have no agreed white.
        white = 0
    else:  # Pillow stretches a PGM to 16 bits, but leaves a 12-bit TIFF as it is.
        white = 2 ** tags.get(BITSPERSAMPLE, (16,))[0] - 1
    if not white or not -_OVERSHOOT * white <= values.min() <= values.max() <= (1 + _OVERSHOOT) * white:
        raise InputError(
            f"The image {path} holds values from {values.min():g} to {values.max():g}, and does not say which is "
            "white. Save it with 8 or 16 unsigned bits, or as floats from 0 to 1."
        )
    grey = np.rint(np.clip(values.astype(np.float32) / white, 0, 1) * 255).astype(np.uint8)
    if tags.get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO:  # Pillow inverts such TIFFs only up to 8 bits.
        grey = 255 - grey
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
