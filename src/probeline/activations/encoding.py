"""Between text and token ids, with each token's characters. A text of any length takes bounded working memory."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

CHUNK, MARGIN = 1 << 17, 1 << 11
"""A longer text is encoded a chunk of characters at a time. Each chunk repeats about two margins of the last one."""
CONTEXT = 4
"""Some tokenizers spell a token differently at the start of a text, so it is decoded behind this many others."""
LONGEST_CHARACTER = 8
"""In tokens. A longer run that ends in U+FFFD holds that very character."""


def encode(texts: Sequence[str], tokenizer: Any) -> list[np.ndarray]:
    """For each text, `[tokens, 3]`: each token's id, and its start and end in the text."""
    short = iter(tokenizer.encode_batch([text for text in texts if len(text) <= CHUNK], add_special_tokens=False))
    return [_as_array(next(short)) if len(text) <= CHUNK else _encode_long(text, tokenizer) for text in texts]


def _encode_long(text: str, tokenizer: Any) -> np.ndarray:
    """A chunk's first and last tokens may differ from the whole text's, so chunks are joined where they agree."""

    def chunk(start: int) -> np.ndarray:
        return _as_array(tokenizer.encode(text[start : start + CHUNK], add_special_tokens=False), start)

    done, start, tokens = [], 0, chunk(0)
    while (end := start + CHUNK) < len(text):
        restart = min(int(tokens[:, 1].searchsorted(end - 2 * MARGIN)), len(tokens) - 1)
        following = chunk(start := max(int(tokens[restart, 1]), start + 1))
        shared, mine, theirs = np.intersect1d(tokens[restart:, 1], following[:, 1], return_indices=True)
        best = int(np.abs(shared - (end - MARGIN)).argmin()) if len(shared) else None
        done.append(tokens[: restart if best is None else restart + mine[best]])
        tokens = following if best is None else following[theirs[best] :]
    return np.concatenate([*done, tokens])


def _as_array(encoding: Any, shift: int = 0) -> np.ndarray:
    tokens = np.empty((len(encoding), 3), np.int32)
    tokens[:, 0] = encoding.ids
    tokens[:, 1:] = np.fromiter(chain.from_iterable(encoding.offsets), np.int32).reshape(-1, 2) + shift
    return tokens


def spelled(ids: Sequence[int], tokenizer: Any) -> tuple[str, list[tuple[int, int]]]:
    """The text of these ids, and each one's characters. The bytes of one character share it."""
    parts: list[str] = []
    spans: list[tuple[int, int]] = []
    length, starts = 0, [0]
    for end in range(1, len(ids) + 1):
        done, lead = starts[-1], starts[max(0, len(starts) - 1 - CONTEXT)]
        before, text = (tokenizer.decode(ids[lead:stop], skip_special_tokens=False) for stop in (done, end))
        if text.endswith("\ufffd") and end < len(ids) and end - done < LONGEST_CHARACTER:
            continue
        parts.append(text[len(before) :])
        spans += [(length, length + len(parts[-1]))] * (end - done)
        length += len(parts[-1])
        starts.append(end)
    return "".join(parts), spans
