"""Shortens a text before it is tokenised, since a tokenizer takes over 100 bytes of memory for each character."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenizers import Encoding, Tokenizer

_MAX_CONTEXT = 8192
"""A token is assumed not to depend on characters that are further away than this."""
_KEPT_AT_EACH_END = 256
"""The characters to keep of a long run in which no token starts or ends. WordPiece gives up on a word after 100."""


def shortened(tokenizer: Tokenizer, text: str, tokens: int) -> str:
    """A shorter text whose first `tokens` tokens are those of the whole text."""
    read = 2 * _MAX_CONTEXT
    start = text[:read]
    while read < len(text):
        encoding = tokenizer.encode(start, add_special_tokens=False)
        if len(encoding) > tokens and encoding.offsets[tokens][1] + _MAX_CONTEXT <= len(start):
            break
        start = _without_long_runs(tokenizer, start, encoding)
        step = max(2 * _MAX_CONTEXT, len(start))
        start += text[read : read + step]
        read += step
    return start


def shortened_on_the_left(tokenizer: Tokenizer, text: str, tokens: int) -> str:
    """A shorter text whose last `tokens` tokens are those of the whole text."""
    read = 2 * _MAX_CONTEXT
    end = text[-read:]
    while read < len(text):
        encoding = tokenizer.encode(end, add_special_tokens=False)
        if len(encoding) > tokens and encoding.offsets[-tokens - 1][0] >= _MAX_CONTEXT:
            break
        end = _without_long_runs(tokenizer, end, encoding)
        step = max(2 * _MAX_CONTEXT, len(end))
        end = text[-read - step : -read] + end
        read += step
    return end


def _without_long_runs(tokenizer: Tokenizer, text: str, encoding: Encoding) -> str:
    """Cut the middle out of each stretch of spaces and each huge unknown word, if that changes no token."""
    edges = sorted({0, len(text), *(edge for span in encoding.offsets for edge in span)})
    pieces = (text[start:end] for start, end in pairwise(edges))
    shorter = "".join(
        piece[:_KEPT_AT_EACH_END] + piece[-_KEPT_AT_EACH_END:] if len(piece) > 2 * _KEPT_AT_EACH_END else piece
        for piece in pieces
    )
    is_same = shorter == text or tokenizer.encode(shorter, add_special_tokens=False).ids == encoding.ids
    return shorter if is_same else text
