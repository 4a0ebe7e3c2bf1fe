"""Turn photographs into an image model's inputs, with the model's own preprocessing."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from xxhash import xxh3_128_digest

from palmtop.errors import InputError
from palmtop.inputs.sizes import check_fits

if TYPE_CHECKING:
    from palmtop.backends.signature import InputSpec
    from palmtop.importers.preprocessing import Preprocessing
    from palmtop.inputs import Feed
    from palmtop.inputs.sizes import Interface

COLOURS = 3


def image_input(interface: Interface) -> InputSpec | None:
    """The model's only input, if it can be a batch of colour images with their channels first."""
    match interface.inputs:
        case [spec] if spec.dtype.kind == "f" and len(spec.shape) == 4:
            return spec if spec.shape[1] == COLOURS or isinstance(spec.shape[1], str) else None
    return None


def usual_sizes(spec: InputSpec, preprocessing: Preprocessing) -> dict[str, int]:
    """The values that the preprocessing gives the input's symbols, other than its batch size."""
    sizes = zip(spec.shape[1:], (COLOURS, *(preprocessing.size or ())), strict=False)
    return {dim: size for dim, size in sizes if isinstance(dim, str)}


class ImageFeeds:
    """Makes feeds from photographs, for a model that has an `image_input`."""

    def __init__(self, spec: InputSpec, preprocessing: Preprocessing, photographs: Sequence[Path]) -> None:
        self._name = spec.name
        images = (preprocessing.read(path).astype(spec.dtype, copy=False) for path in photographs)
        # Copies of one photograph must not count as the many that the gate needs.
        self._images = list({xxh3_128_digest(image.tobytes()): image for image in images}.values())

    def batches(self, batch_size: int) -> list[Feed]:
        """The photographs in batches. The last batch is completed with the first photographs."""
        images = self._images
        if batch_size > 1 and len({image.shape for image in images}) > 1:
            raise InputError("The model's preprocessing leaves the photographs in different sizes. Use --batch-size 1.")
        check_fits(batch_size * images[0].nbytes)
        return [
            {self._name: np.stack([images[(start + row) % len(images)] for row in range(batch_size)])}
            for start in range(0, len(images), batch_size)
        ]
