"""Shortens a text before it is tokenised, since a tokenizer takes over 100 bytes of memory for each character."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenizers import Encoding, Tokenizer

_REACH = 8192
"""A token is taken not to depend on what lies more than so many characters away from it."""
_KEPT_OF_A_RUN = 256
"""At each end of a run of characters in which no token starts or ends. WordPiece gives up on a word after 100."""


def shortened(tokenizer: Tokenizer, text: str, tokens: int) -> str:
    """A text that starts with the same `tokens` tokens, and has no fewer unless the whole has."""
    read = 2 * _REACH
    start = text[:read]
    while read < len(text):
        encoding = tokenizer.encode(start, add_special_tokens=False)
        if len(encoding) > tokens and encoding.offsets[tokens][1] + _REACH <= len(start):
            break
        start = _without_long_runs(tokenizer, start, encoding)
        step = max(2 * _REACH, len(start))
        start += text[read : read + step]
        read += step
    return start


def shortened_on_the_left(tokenizer: Tokenizer, text: str, tokens: int) -> str:
    """A text that ends with the same `tokens` tokens, and has no fewer unless the whole has."""
    read = 2 * _REACH
    end = text[-read:]
    while read < len(text):
        encoding = tokenizer.encode(end, add_special_tokens=False)
        if len(encoding) > tokens and encoding.offsets[-tokens - 1][0] >= _REACH:
            break
        end = _without_long_runs(tokenizer, end, encoding)
        step = max(2 * _REACH, len(end))
        end = text[-read - step : -read] + end
        read += step
    return end


def _without_long_runs(tokenizer: Tokenizer, text: str, encoding: Encoding) -> str:
    """Takes the middle out of each stretch of spaces and each huge unknown word, if that changes no token."""
    edges = sorted({0, len(text), *(edge for span in encoding.offsets for edge in span)})
    pieces = (text[start:end] for start, end in pairwise(edges))
    shorter = "".join(
        piece[:_KEPT_OF_A_RUN] + piece[-_KEPT_OF_A_RUN:] if len(piece) > 2 * _KEPT_OF_A_RUN else piece
        for piece in pieces
    )
    is_same = shorter == text or tokenizer.encode(shorter, add_special_tokens=False).ids == encoding.ids
    return shorter if is_same else text
