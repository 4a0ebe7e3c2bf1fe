"""Turn `--batch-size`, `--seq-length` and `--shape` into input shapes, and read them back from real inputs."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from palmtop.backends.signature import Signature, required_multiple
from palmtop.errors import SettingsError
from palmtop.options import DEFAULT_BATCH_SIZE, DEFAULT_SEQ_LENGTH, AskedSizes

if TYPE_CHECKING:
    from palmtop.backends.signature import InputSpec
    from palmtop.graph import Dim
    from palmtop.inputs import Feed

BATCH, LENGTH = "--batch-size", "--seq-length"
_DEFAULTS = {BATCH: DEFAULT_BATCH_SIZE, LENGTH: DEFAULT_SEQ_LENGTH}
_WORDS = {BATCH: ("batch",), LENGTH: ("seq", "len", "token")}

TOO_LARGE = "Inputs of that size do not fit in memory. Ask for smaller ones."
_COPIES = 4  # At least so many times the inputs' size is in memory at once, in this process and the timed one.


@dataclass(frozen=True)
class Interface:
    """A model's inputs, and the least and most that each of their symbols may be."""

    inputs: Sequence[InputSpec]
    limits: Mapping[str, tuple[int, int | None]]
    requirements: Mapping[str, Dim] = field(default_factory=dict)  # as in `Graph`

    @staticmethod
    def of(signature: Signature) -> Interface:
        return Interface(signature.inputs, signature.limits, signature.required_dims())

    @cached_property
    def flags(self) -> dict[str, str]:
        """The flag that sets each symbol: by the symbol's name, or else by its place."""
        flags: dict[str, str] = {}
        for spec in self.inputs:
            for axis, dim in enumerate(spec.shape):
                if isinstance(dim, str):
                    hint = dim.removeprefix(f"{spec.name}_").lower()  # An unnamed axis is named after its input.
                    named = [flag for flag, words in _WORDS.items() if any(word in hint for word in words)]
                    placed = [BATCH] if axis == 0 else [LENGTH] if axis == 1 and len(spec.shape) <= 3 else []
                    if named or placed:
                        flags.setdefault(dim, (named or placed)[0])
        return flags

    def bounds(self, dim: int | str) -> tuple[int, int | None]:
        if isinstance(dim, int):
            return dim, dim
        (least, most), step = self.limits.get(dim, (0, None)), self._steps.get(dim, 1)
        return least + -least % step, most and most - most % step

    def fitting(self, dim: int | str, wanted: int) -> int:
        """The next size that the model takes, or else its largest."""
        (least, most), step = self.bounds(dim), self._steps.get(dim, 1)
        size = max(least, wanted + -wanted % step)
        return min(size, most or size)

    def shapes(self, asked: AskedSizes, usual: Mapping[str, int] | None = None) -> dict[str, tuple[int, ...]]:
        """Every input's shape. A default gives way to the model's limits, and a size that was asked for does not.

        `usual` gives values to symbols that no flag sets.
        """
        sizes = {symbol: self.fitting(symbol, size) for symbol, size in (usual or {}).items()}
        sizes |= self._sizes_in(asked.shapes)
        derived = {name: dim for name, dim in self.requirements.items() if name not in self._steps}
        for symbol, flag in self.flags.items():
            if symbol not in derived:
                size = _asked(asked)[flag] or self.fitting(symbol, _DEFAULTS[flag])
                self._check_size(flag, symbol, sizes.setdefault(symbol, size))
        for symbol, dim in derived.items():
            from palmtop.graph import dims

            with suppress(KeyError):  # What it follows from is open too, and is asked for below.
                sizes.setdefault(symbol, dims.evaluate(dim, sizes))
        # A size that follows from an open one is the wrong one to ask for.
        for spec in sorted(self.inputs, key=lambda spec: any(dim in derived for dim in spec.shape)):
            if open_dims := [dim for dim in spec.shape if isinstance(dim, str) and dim not in sizes]:
                pattern = _spell([sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in spec.shape])
                raise SettingsError(
                    f"The model does not fix {' and '.join(open_dims)}. Give numbers in --shape {spec.name}={pattern}."
                )
        shapes = {
            spec.name: tuple(sizes[dim] if isinstance(dim, str) else dim for dim in spec.shape) for spec in self.inputs
        }
        check_fits(sum(math.prod(shapes[spec.name]) * spec.dtype.itemsize for spec in self.inputs))
        return shapes

    def size_in(self, feeds: Sequence[Feed], flag: str) -> int | None:
        """The batch size or length that all the feeds have. None if they differ, or the model has no such axis."""
        places = [(name, axis) for name, axis in self._axes(flag) if all(_rank(feed, name) > axis for feed in feeds)]
        sizes = {feed[name].shape[axis] for feed in feeds for name, axis in places[:1]}
        return sizes.pop() if len(sizes) == 1 else None

    def check_obeyed(self, asked: AskedSizes, feeds: Sequence[Feed]) -> None:
        """Refuse a flag that the model or the user's own inputs overrule."""
        self._sizes_in(asked.shapes)
        for flag, size in _asked(asked).items():
            if size is not None and size != self.size_in(feeds, flag):
                if flag in self.flags.values():
                    cause = "--shape or --inputs gives another size"
                else:
                    cause = f"the model takes {self}"
                raise SettingsError(f"{flag} {size} cannot apply, because {cause}. Leave it out.")
        for name, shape in asked.shapes.items():
            if any(name not in feed or feed[name].shape != shape for feed in feeds):
                raise SettingsError(f"--shape {name}={_spell(shape)} is not the shape in --inputs. Leave it out.")

    def __str__(self) -> str:
        return ", ".join(f"{spec.name}={_spell(spec.shape)}" for spec in self.inputs) or "no inputs"

    @cached_property
    def _steps(self) -> dict[int | str, int]:
        """What some symbols must be a multiple of."""
        return {name: step for name, dim in self.requirements.items() if (step := required_multiple(name, dim))}

    def _axes(self, flag: str) -> list[tuple[str, int]]:
        """Where the flag's size shows: at its symbols, or in a fixed shape at the first axis and an id's second."""
        symbols = [symbol for symbol in self.flags if self.flags[symbol] == flag]
        if symbols:
            return [(spec.name, axis) for spec in self.inputs for axis, dim in enumerate(spec.shape) if dim in symbols]
        if flag == BATCH:
            return [(spec.name, 0) for spec in self.inputs if len(spec.shape) > 1 and isinstance(spec.shape[0], int)]
        return [(spec.name, 1) for spec in self.inputs if len(spec.shape) == 2 and spec.dtype.kind in "iu"]

    def _sizes_in(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
        specs = {spec.name: spec for spec in self.inputs}
        sizes: dict[str, int] = {}
        for name, shape in shapes.items():
            misfit = SettingsError(f"--shape {name}={_spell(shape)} does not fit the model, which takes {self}.")
            if name not in specs or len(shape) != len(specs[name].shape):
                raise misfit
            for dim, size in zip(specs[name].shape, shape, strict=True):
                if size != (sizes.setdefault(dim, size) if isinstance(dim, str) else dim):
                    raise misfit
                self._check_size(f"--shape {name}", dim, size)
        return sizes

    def _check_size(self, flag: str, dim: int | str, size: int) -> None:
        least, most = self.bounds(dim)
        if size < least:
            raise SettingsError(f"{flag} asks for {size}, but this model needs at least {least}.")
        if most is not None and size > most:
            raise SettingsError(f"{flag} asks for {size}, but this model takes at most {most}.")
        if size % (step := self._steps.get(dim, 1)):
            raise SettingsError(
                f"{flag} asks for {size}, but this model takes a multiple of {step}, such as {self.fitting(dim, size)}."
            )


def sizes_of(signature: Signature, feed: Feed) -> dict[str, int]:
    """The value that these inputs give each of the model's symbols."""
    return dict(zip(signature.limits, signature.bind(feed)[1], strict=True))


def installed_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def check_fits(input_bytes: int) -> None:
    """Refuse inputs before they are made, since making them could use up the memory until the process is killed."""
    if _COPIES * input_bytes > installed_bytes():
        raise SettingsError(TOO_LARGE)


def _asked(asked: AskedSizes) -> dict[str, int | None]:
    return {BATCH: asked.batch_size, LENGTH: asked.seq_length}


def _rank(feed: Feed, name: str) -> int:
    return feed[name].ndim if name in feed else 0


def _spell(shape: Sequence[int | str]) -> str:
    return "x".join(str(dim) if isinstance(dim, int) else f"<{dim}>" for dim in shape)
