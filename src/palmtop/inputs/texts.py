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
    """Whether the model's inputs are token ids and their usual companions, which a tokenizer can make."""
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
        self._min_rows = max(1, interface.bounds(batch)[0])
        limits = interface.bounds(length)[1], getattr(tokenizer, "model_max_length", None)
        self._max_length = min(filter(None, limits), default=None)
        self._padded_length = partial(interface.fitting, length)

    def within_limit(self, length: int) -> int:
        """Cut a length to the longest text that the model is meant for, and pad it to a length that it takes."""
        return self._padded_length(min(length, self._max_length or length))

    def filled(self, batch_size: int, length: int) -> Feed:
        """One batch without padding. Each row starts at a different text, and continues with the following ones."""
        rows = [self._joined_row(start, length) for start in range(min(batch_size, len(self._texts)))]
        return self._feed([rows[row % len(rows)] for row in range(batch_size)])

    def batches(self, batch_size: int) -> list[Feed]:
        """Batches of the texts at their own lengths. The last batch is completed with the first texts."""
        rows = self._rows(self._texts)
        starts = range(0, len(rows), batch_size)
        return [self._feed([rows[(start + row) % len(rows)] for row in range(batch_size)]) for start in starts]

    def each_once(self) -> list[Feed]:
        """Every distinct text once, in the smallest batches that the model takes. Spare rows are all padding."""
        rows = self._rows(dict.fromkeys(self._texts))
        size = self._min_rows
        rows += [[] for _ in range(-len(rows) % size)]
        return [self._feed(rows[start : start + size]) for start in range(0, len(rows), size)]

    def _rows(self, texts: Iterable[str]) -> list[list[int]]:
        return [_truncate(self._encode(text, self._max_length), self._max_length, self._cuts_left) for text in texts]

    def _encode(self, text: str, length: int | None) -> Encoding:
        """Tokenise a text. With a `length`, only the tokens that truncation will keep are sure to be present."""
        shorten = shortened_on_the_left if self._cuts_left else shortened
        return self._tokenizer.encode(text if length is None else shorten(self._tokenizer, text, length))

    def _joined_row(self, start: int, length: int) -> list[int]:
        """Exactly `length` tokens, from the texts joined together from number `start` on, and repeated if need be."""
        text = " ".join(self._texts[start:] + self._texts[:start])
        encoding = self._encode(text, length)
        while len(encoding) < length:
            text = f"{text} {text}"
            shorter, encoding = encoding, self._encode(text, length)
            if len(encoding) <= len(shorter):
                raise InputError(f"The model's tokenizer finds too few tokens in the texts to fill {length}.")
        return _truncate(encoding, length, self._cuts_left)

    def _feed(self, rows: Sequence[Sequence[int]]) -> Feed:
        """Pad rows of token ids to one length, and add the other inputs that the model takes."""
        ids = np.zeros((len(rows), self._padded_length(max(1, *map(len, rows)))), np.int64)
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
