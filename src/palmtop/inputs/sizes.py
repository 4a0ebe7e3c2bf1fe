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
_COPIES = 4  # At least this many times the inputs' size is in memory at once, in this process and the timed one.


@dataclass(frozen=True)
class Interface:
    """What a model takes: its inputs, and the constraints on the symbols in their shapes."""

    inputs: Sequence[InputSpec]
    limits: Mapping[str, tuple[int, int | None]]  # the minimum and maximum of each symbol
    requirements: Mapping[str, Dim] = field(default_factory=dict)  # as in `Graph`

    @staticmethod
    def of(signature: Signature) -> Interface:
        return Interface(signature.inputs, signature.limits, signature.required_dims())

    @cached_property
    def flags(self) -> dict[str, str]:
        """The flag that sets each symbol, judged by the symbol's name or else by the position of its axis."""
        flags: dict[str, str] = {}
        for spec in self.inputs:
            for axis, dim in enumerate(spec.shape):
                if isinstance(dim, str):
                    hint = dim.removeprefix(f"{spec.name}_").lower()  # An unnamed axis is named after its input.
                    named = [flag for flag, words in _WORDS.items() if any(word in hint for word in words)]
                    if named:
                        flags.setdefault(dim, named[0])
                    elif axis == 0:
                        flags.setdefault(dim, BATCH)
                    elif axis == 1 and len(spec.shape) <= 3:
                        flags.setdefault(dim, LENGTH)
        return flags

    def bounds(self, dim: int | str) -> tuple[int, int | None]:
        """The smallest and the largest size that an axis may have. The largest is None if there is no limit."""
        if isinstance(dim, int):
            return dim, dim
        minimum, maximum = self.limits.get(dim, (0, None))
        multiple = self._multiples.get(dim, 1)
        return minimum + -minimum % multiple, maximum and maximum - maximum % multiple

    def fitting(self, dim: int | str, wanted: int) -> int:
        """Round a size up to the next one that the model takes, or else give the largest that it takes."""
        minimum, maximum = self.bounds(dim)
        multiple = self._multiples.get(dim, 1)
        size = max(minimum, wanted + -wanted % multiple)
        return min(size, maximum or size)

    def shapes(self, asked: AskedSizes, usual: Mapping[str, int] | None = None) -> dict[str, tuple[int, ...]]:
        """Work out every input's shape, or raise `SettingsError`.

        A default size is adjusted to the model's limits, while a size that the user asked for must already be within
        them. `usual` gives values to the symbols that no flag sets.
        """
        sizes = {symbol: self.fitting(symbol, size) for symbol, size in (usual or {}).items()}
        sizes |= self._sizes_in(asked.shapes)
        derived = {name: dim for name, dim in self.requirements.items() if name not in self._multiples}
        for symbol, flag in self.flags.items():
            if symbol not in derived:
                size = _by_flag(asked)[flag] or self.fitting(symbol, _DEFAULTS[flag])
                self._check_size(flag, symbol, sizes.setdefault(symbol, size))
        for symbol, dim in derived.items():
            from palmtop.graph import dims

            with suppress(KeyError):  # It depends on a symbol with no value yet, which is reported below.
                sizes.setdefault(symbol, dims.evaluate(dim, sizes))
        # Inputs with derived sizes come last, so that the user is asked for the size that those depend on.
        for spec in sorted(self.inputs, key=lambda spec: any(dim in derived for dim in spec.shape)):
            if open_dims := [dim for dim in spec.shape if isinstance(dim, str) and dim not in sizes]:
                pattern = _format_shape([sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in spec.shape])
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
        axes = [(name, axis) for name, axis in self._axes(flag) if all(_rank(feed, name) > axis for feed in feeds)]
        sizes = {feed[name].shape[axis] for feed in feeds for name, axis in axes[:1]}
        return sizes.pop() if len(sizes) == 1 else None

    def check_obeyed(self, asked: AskedSizes, feeds: Sequence[Feed]) -> None:
        """Raise `SettingsError` if the feeds do not have a size that was asked for.

        That happens when the model fixes the size, or when the user's own inputs have another.
        """
        self._sizes_in(asked.shapes)
        for flag, size in _by_flag(asked).items():
            if size is not None and size != self.size_in(feeds, flag):
                if flag in self.flags.values():
                    cause = "--shape or --inputs gives another size"
                else:
                    cause = f"the model takes {self}"
                raise SettingsError(f"{flag} {size} cannot apply, because {cause}. Leave it out.")
        for name, shape in asked.shapes.items():
            if any(name not in feed or feed[name].shape != shape for feed in feeds):
                raise SettingsError(
                    f"--shape {name}={_format_shape(shape)} is not the shape in --inputs. Leave it out."
                )

    def __str__(self) -> str:
        return ", ".join(f"{spec.name}={_format_shape(spec.shape)}" for spec in self.inputs) or "no inputs"

    @cached_property
    def _multiples(self) -> dict[int | str, int]:
        """For each symbol that must be a multiple of some number, that number."""
        return {name: multiple for name, dim in self.requirements.items() if (multiple := required_multiple(name, dim))}

    def _axes(self, flag: str) -> list[tuple[str, int]]:
        """The input axes that have the size which the flag sets.

        They are those of its symbols. In a model with fixed shapes, the batch is the first axis and the length is the
        second axis of a matrix of integers.
        """
        symbols = [symbol for symbol in self.flags if self.flags[symbol] == flag]
        if symbols:
            return [(spec.name, axis) for spec in self.inputs for axis, dim in enumerate(spec.shape) if dim in symbols]
        if flag == BATCH:
            return [(spec.name, 0) for spec in self.inputs if len(spec.shape) > 1 and isinstance(spec.shape[0], int)]
        return [(spec.name, 1) for spec in self.inputs if len(spec.shape) == 2 and spec.dtype.kind in "iu"]

    def _sizes_in(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
        """The value that `--shape` gives each symbol. Raises `SettingsError` for a shape that does not fit."""
        specs = {spec.name: spec for spec in self.inputs}
        sizes: dict[str, int] = {}
        for name, shape in shapes.items():
            misfit = SettingsError(f"--shape {name}={_format_shape(shape)} does not fit the model, which takes {self}.")
            if name not in specs or len(shape) != len(specs[name].shape):
                raise misfit
            for dim, size in zip(specs[name].shape, shape, strict=True):
                if size != (sizes.setdefault(dim, size) if isinstance(dim, str) else dim):
                    raise misfit
                self._check_size(f"--shape {name}", dim, size)
        return sizes

    def _check_size(self, flag: str, dim: int | str, size: int) -> None:
        minimum, maximum = self.bounds(dim)
        if size < minimum:
            raise SettingsError(f"{flag} asks for {size}, but this model needs at least {minimum}.")
        if maximum is not None and size > maximum:
            raise SettingsError(f"{flag} asks for {size}, but this model takes at most {maximum}.")
        multiple = self._multiples.get(dim, 1)
        if size % multiple:
            raise SettingsError(
                f"{flag} asks for {size}, but this model takes a multiple of {multiple}, "
                f"such as {self.fitting(dim, size)}."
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


def _by_flag(asked: AskedSizes) -> dict[str, int | None]:
    return {BATCH: asked.batch_size, LENGTH: asked.seq_length}


def _rank(feed: Feed, name: str) -> int:
    return feed[name].ndim if name in feed else 0


def _format_shape(shape: Sequence[int | str]) -> str:
    return "x".join(str(dim) if isinstance(dim, int) else f"<{dim}>" for dim in shape)
