"""Choose the inputs on which a model is timed, and those on which its agreement is measured."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from palmtop.errors import InputError, UnsupportedError
from palmtop.inputs import Feed
from palmtop.inputs.dataset import Dataset
from palmtop.inputs.images import ImageFeeds, image_input, usual_sizes
from palmtop.inputs.samples import sample_texts
from palmtop.inputs.sizes import BATCH, Interface
from palmtop.inputs.texts import IDS, TextFeeds, takes_text
from palmtop.machines.memory import MB
from palmtop.options import AskedSizes

if TYPE_CHECKING:
    from tokenizers import Tokenizer

    from palmtop.backends.signature import InputSpec
    from palmtop.importers.preprocessing import Preprocessing

Item = TypeVar("Item")

MAX_INPUTS = 256
"""A larger set is sampled evenly."""

_MAX_TIMED_BYTES = 4 * MB  # The timed process holds its inputs, so they count towards its peak memory.
_GENERATED_CHECKS = 4  # Few, since they cannot pass the gate anyway.


@dataclass(frozen=True)
class Workload:
    """The feeds on which one model is timed, and those on which its agreement with fp32 is checked."""

    origin: str  # a path, "given arrays", "built-in texts" or "generated"
    real: bool  # False for generated inputs, which cannot pass the gate
    timed: list[Feed]
    checked: list[Feed]


def make_workload(
    interface: Interface,
    asked: AskedSizes,
    dataset: Dataset | None,
    load_tokenizer: Callable[[], Tokenizer | None],
    load_preprocessing: Callable[[], Preprocessing | None],
) -> Workload:
    """Turn the user's dataset into the model's feeds, at the sizes that were asked for.

    With no dataset, a text model gets the built-in texts and any other gets generated arrays. The tokenizer and the
    preprocessing are loaded only if they are needed.
    """
    if dataset and dataset.feeds:
        workload = _from_arrays(interface, dataset)
    elif dataset and dataset.photographs:
        workload = _from_photographs(interface, asked, dataset, load_preprocessing)
    elif takes_text(interface) and (tokenizer := load_tokenizer()):
        workload = _from_texts(interface, asked, dataset, tokenizer)
    elif dataset:
        cause = "has no tokenizer" if takes_text(interface) else "does not take text"
        raise InputError(f"{dataset.origin} holds texts, but the model {cause}. Give an .npz with {interface}.")
    else:
        usual = usual_image_sizes(interface, asked, load_preprocessing)
        workload = _generated(interface.inputs, interface.shapes(asked, usual))
    interface.check_obeyed(asked, workload.timed)
    return workload


def evenly_spaced(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` items, evenly spaced."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _from_texts(interface: Interface, asked: AskedSizes, dataset: Dataset | None, tokenizer: Tokenizer) -> Workload:
    shapes = interface.shapes(asked)
    # The built-in texts start with the longest, so that a filled row is prose.
    feeds = TextFeeds(
        interface, tokenizer, evenly_spaced(dataset.texts, MAX_INPUTS) if dataset else sample_texts()[::-1]
    )
    rows, length = shapes[IDS]
    if asked.seq_length is not None or asked.shapes:
        timed = [feeds.filled(rows, length)]
    else:
        timed = feeds.batches(rows) if dataset else [feeds.filled(rows, feeds.within_limit(length))]
    return Workload(dataset.origin if dataset else "built-in texts", True, timed, feeds.each_once())


def _from_photographs(
    interface: Interface, asked: AskedSizes, dataset: Dataset, load_preprocessing: Callable[[], Preprocessing | None]
) -> Workload:
    spec = image_input(interface)
    preprocessing = load_preprocessing() if spec else None
    if not spec or not preprocessing:
        cause = "does not take one batch of colour images. Give"
        if spec:
            cause = "has no preprocessor_config.json beside it. Write one, as docs/guide/inputs.md shows, or give"
        raise InputError(f"{dataset.origin} holds photographs, but the model {cause} an .npz with {interface}.")
    feeds = ImageFeeds(spec, preprocessing, evenly_spaced(dataset.photographs, MAX_INPUTS))
    min_rows = max(1, interface.bounds(spec.shape[0])[0])
    rows = asked.shapes[spec.name][0] if asked.shapes.get(spec.name) else asked.batch_size
    is_free = isinstance(spec.shape[0], str)
    timed = feeds.batches(rows if rows and is_free else min_rows)
    return Workload(dataset.origin, True, _few_enough_to_time(timed), feeds.batches(min_rows))


def usual_image_sizes(
    interface: Interface, asked: AskedSizes, load_preprocessing: Callable[[], Preprocessing | None]
) -> dict[str, int]:
    """The sizes that the model's preprocessing gives an image input's free axes, other than the batch."""
    spec = image_input(interface)
    if spec and spec.name not in asked.shapes and any(isinstance(dim, str) for dim in spec.shape[1:]):
        with suppress(UnsupportedError):  # The user is then asked for --shape, which is all that is missing.
            if preprocessing := load_preprocessing():
                return usual_sizes(spec, preprocessing)
    return {}


def _few_enough_to_time(feeds: Sequence[Feed]) -> list[Feed]:
    """Sample the feeds evenly, down to what the timed process may hold."""
    largest = max(sum(array.nbytes for array in feed.values()) for feed in feeds)
    return evenly_spaced(feeds, max(1, _MAX_TIMED_BYTES // max(1, largest)))


def _from_arrays(interface: Interface, dataset: Dataset) -> Workload:
    """Arrays with one axis more than the model takes are a stack of feeds. A batch is checked row by row."""
    ranks = {spec.name: len(spec.shape) for spec in interface.inputs}
    feeds: list[Feed] = []
    for feed in dataset.feeds:
        is_stack = all(array.ndim - 1 == ranks.get(name) for name, array in feed.items())
        if is_stack:
            feeds += [{name: array[0] for name, array in row.items()} for row in _rows(feed)]
        else:
            feeds.append(feed)
    if not any(array.size for feed in feeds for array in feed.values()):
        raise InputError(f"{dataset.origin} holds no inputs. The model takes {interface}.")
    checked = [row for feed in feeds for row in _rows(feed) or [feed]] if _takes_single_rows(interface) else feeds
    return Workload(dataset.origin, True, _few_enough_to_time(feeds), evenly_spaced(_distinct(checked), MAX_INPUTS))


def _distinct(feeds: Sequence[Feed]) -> list[Feed]:
    """Drop repeated feeds, since copies of one input must not count as the many that the gate needs."""

    def content(feed: Feed) -> frozenset[object]:
        return frozenset((name, array.shape, xxh3_128_digest(array.tobytes())) for name, array in feed.items())

    return list({content(feed): feed for feed in feeds}.values())


def _takes_single_rows(interface: Interface) -> bool:
    """Whether the first axis of every input is a batch axis that may have size 1."""
    first_axes = [spec.shape[0] if len(spec.shape) > 1 else 0 for spec in interface.inputs]
    return all(
        isinstance(dim, str) and interface.flags[dim] == BATCH and interface.bounds(dim)[0] <= 1 for dim in first_axes
    )


def _rows(feed: Feed) -> list[Feed]:
    """Split a feed into batches of one row. The result is empty unless its arrays agree on the first axis."""
    lengths = {len(array) if array.ndim else 0 for array in feed.values()}
    count = lengths.pop() if len(lengths) == 1 else 0
    return [{name: array[row : row + 1] for name, array in feed.items()} for row in range(count)]


def _generated(inputs: Sequence[InputSpec], shapes: Mapping[str, tuple[int, ...]]) -> Workload:
    random = np.random.default_rng(0)
    feeds = [
        {spec.name: _generate(spec, shapes[spec.name], random) for spec in inputs} for _ in range(_GENERATED_CHECKS)
    ]
    return Workload("generated", False, feeds[:1], feeds)


def _generate(spec: InputSpec, shape: tuple[int, ...], random: np.random.Generator) -> NDArray[Any]:
    """Make an input that the model is sure to accept, with random values where any will do."""
    if spec.default is not None:
        return np.full(shape, spec.default, spec.dtype)
    if "mask" not in spec.name.lower():
        if spec.table_rows is not None:
            return random.integers(spec.table_rows, size=shape).astype(spec.dtype)
        if spec.dtype.kind == "f":
            return random.standard_normal(shape, np.float32).astype(spec.dtype, copy=False)
    return np.ones(shape, spec.dtype)  # A mask that hides nothing, and an integer that is safe to count or divide by.
