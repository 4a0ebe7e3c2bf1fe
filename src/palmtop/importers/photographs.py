"""Finds photographs in a folder, and opens them as a viewer would show them."""

import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from palmtop.errors import InputError
from palmtop.importers.files import refuse_lfs_pointer

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")
# Pillow cannot read an iPhone's HEIC files. They are listed so that they are refused, not passed over in silence.
_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm",
    ".heic", ".heif",
)  # fmt: skip


def is_photograph(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def find_photographs(folder: Path) -> list[Path]:
    """In the folder and those inside it, in order. Hidden files and folders are left out."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    found, visited = [], set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:  # a link back to a folder that was already read
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(parent, name) for name in files if not name.startswith(".") and is_photograph(Path(name))]
    if not found:
        raise InputError(f"{folder} holds no photographs. Give a folder of images, such as JPEG or PNG files.")
    return sorted(found)


def open_photograph(path: Path) -> Image.Image:
    """Upright, in 8-bit RGB, and on white where it is transparent."""
    refuse_lfs_pointer(path, InputError)
    try:
        with Image.open(path, formats=_FORMATS) as stored:
            image = ImageOps.exif_transpose(stored)
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot read the image {path}: {error.strerror}.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:  # all of these are Pillow's
        cause = "not a format that palmtop reads" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"Cannot read the image {path} ({cause}). Save it as JPEG or PNG, or remove it.") from None
    if image.mode.startswith("I;16"):  # Pillow would clip these to 255, not scale them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
