"""Turn texts into a text model's inputs, with the model's own tokenizer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from palmtop.errors import InputError
from palmtop.inputs import MASK
from palmtop.inputs.long_texts import shortened, shortened_on_the_left

if TYPE_CHECKING:
    from tokenizers import Encoding, Tokenizer

    from palmtop.inputs import Feed
    from palmtop.inputs.sizes import Interface

IDS = "input_ids"
_TEXT_INPUTS = {IDS, MASK, "token_type_ids", "position_ids"}


def takes_text(interface: Interface) -> bool:
    names = {spec.name for spec in interface.inputs}
    return IDS in names and names <= _TEXT_INPUTS and all(len(spec.shape) == 2 for spec in interface.inputs)


class TextFeeds:
    """Makes feeds from texts, for a model that `takes_text`."""

    def __init__(self, interface: Interface, tokenizer: Tokenizer, texts: Sequence[str]) -> None:
        self._dtypes = {spec.name: spec.dtype for spec in interface.inputs}
        self._tokenizer = tokenizer
        self._cuts_left = getattr(tokenizer, "truncation_side", "right") == "left"
        self._texts = list(texts)
        batch, length = next(spec.shape for spec in interface.inputs if spec.name == IDS)
        self._fewest_rows = max(1, interface.bounds(batch)[0])
        limits = interface.bounds(length)[1], getattr(tokenizer, "model_max_length", None)
        self._longest = min(filter(None, limits), default=None)
        self._padded = partial(interface.fitting, length)

    def within_limit(self, length: int) -> int:
        """The length, or the shorter one that the longest text that the model is meant for would have."""
        return self._padded(min(length, self._longest or length))

    def filled(self, batch_size: int, length: int) -> Feed:
        """One batch without padding. Each row starts at another text and runs on through the following ones."""
        rows = [self._run_on(start, length) for start in range(min(batch_size, len(self._texts)))]
        return self._feed([rows[row % len(rows)] for row in range(batch_size)])

    def batches(self, batch_size: int) -> list[Feed]:
        """The texts at their own lengths. The last batch is completed with the first texts."""
        rows = self._rows(self._texts)
        starts = range(0, len(rows), batch_size)
        return [self._feed([rows[(start + row) % len(rows)] for row in range(batch_size)]) for start in starts]

    def each_once(self) -> list[Feed]:
        """Every distinct text once, in the smallest batches that the model takes. Spare rows are all padding."""
        rows, size = self._rows(dict.fromkeys(self._texts)), self._fewest_rows
        return [self._feed((rows[start : start + size] + [[]] * size)[:size]) for start in range(0, len(rows), size)]

    def _rows(self, texts: Iterable[str]) -> list[list[int]]:
        return [_truncate(self._encode(text, self._longest), self._longest, self._cuts_left) for text in texts]

    def _encode(self, text: str, length: int | None) -> Encoding:
        """Only the `length` tokens that truncation keeps are sure to be there."""
        shorten = shortened_on_the_left if self._cuts_left else shortened
        return self._tokenizer.encode(text if length is None else shorten(self._tokenizer, text, length))

    def _run_on(self, start: int, length: int) -> list[int]:
        text = " ".join(self._texts[start:] + self._texts[:start])
        encoding = self._encode(text, length)
        while len(encoding) < length:
            text = f"{text} {text}"
            shorter, encoding = encoding, self._encode(text, length)
            if len(encoding) <= len(shorter):
                raise InputError(f"The model's tokenizer finds too few tokens in the texts to fill {length}.")
        return _truncate(encoding, length, self._cuts_left)

    def _feed(self, rows: Sequence[Sequence[int]]) -> Feed:
        ids = np.zeros((len(rows), self._padded(max(1, *map(len, rows)))), np.int64)
        mask = np.zeros_like(ids)
        for index, row in enumerate(rows):
            ids[index, : len(row)] = row
            mask[index, : len(row)] = 1
        arrays = {IDS: ids, MASK: mask, "token_type_ids": np.zeros_like(ids), "position_ids": np.indices(ids.shape)[1]}
        return {name: arrays[name].astype(dtype) for name, dtype in self._dtypes.items()}


def _truncate(encoding: Encoding, length: int | None, cuts_left: bool) -> list[int]:
    """Cut to the length, keeping a special token such as [CLS] or [SEP] at the end that is cut."""
    ids: list[int] = encoding.ids
    if length is None or len(ids) <= length:
        return ids
    if cuts_left:
        return [ids[0], *ids[1 - length :]] if length > 1 and encoding.special_tokens_mask[0] else ids[-length:]
    return [*ids[: length - 1], ids[-1]] if length > 1 and encoding.special_tokens_mask[-1] else ids[:length]
