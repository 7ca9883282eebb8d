"""Cutting a conversation into the cells that a page colours.

Cells are slices of the messages, not decoded tokens, so a character that spans several tokens stays whole.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import regex

from probeline._util.errors import ProbelineError
from probeline.activations.model.identity import template_hash
from probeline.activations.source import Source
from probeline.activations.tokens import END, ID, MESSAGE, START
from probeline.data import Message
from probeline.evaluation.formatting import readable

Spelling = Callable[[int], str]
"""The text of a token id."""
GRAPHEME = regex.compile(r"\X")
TOKENIZER = "tokenizer.json"


@dataclass(frozen=True)
class Block:
    """A message, or a run of tokens that belong to none."""

    role: str
    texts: list[str]
    counts: list[int]
    """How many tokens each text holds. Text that the probe did not read holds none."""


def blocks(messages: Sequence[Message], table: np.ndarray, spell: Spelling) -> list[Block]:
    """Every message and every token of `table`, in order."""
    read = set(table[:, MESSAGE].tolist())
    unread = [at for at in reversed(range(len(messages))) if at not in read]
    found: list[Block] = []

    def add_unread(before: int) -> None:
        while unread and unread[-1] < before:
            message = messages[unread.pop()]
            found.append(Block(message.role, [readable(message.text)], [0]))

    for run in np.split(table, np.flatnonzero(np.diff(table[:, MESSAGE])) + 1):
        if (at := int(run[0, MESSAGE])) >= 0:
            add_unread(at)
            found.append(_cut(messages[at], run))
        else:
            ids = run[:, ID].tolist()
            texts = [readable(spell(token)) if token >= 0 else f" {place}" for place, token in enumerate(ids)]
            found.append(Block("template" if messages else "tokens", texts, [1] * len(run)))
    add_unread(len(messages))
    return found


def _cut(message: Message, run: np.ndarray) -> Block:
    text, edges = message.text, _edges(message.text)
    ends = np.maximum.accumulate(run[:, END]).clip(0, len(text))
    # Some tokenizers leave a token's leading space out of its offsets.
    first = run[0, START] if text[: run[0, START]].strip() else 0
    starts = np.maximum.accumulate(np.minimum(run[:, START], [first, *ends[:-1]]))
    stop = int(edges[edges.searchsorted(ends[-1])])
    starts = edges[edges.searchsorted(starts.clip(0, max(stop - 1, 0)), "right") - 1]
    cuts, counts = np.unique(starts, return_counts=True)
    pieces = (text[a:b] for a, b in pairwise([0, *cuts.tolist(), stop, len(text)]))
    cells = [cell for cell in zip(pieces, [0, *counts.tolist(), 0], strict=True) if any(cell)]
    return Block(message.role, [readable(piece) for piece, _ in cells], [count for _, count in cells])


def _edges(text: str) -> np.ndarray:
    """The places where `text` can be cut without splitting what a reader sees as one character."""
    if text.isascii() and "\r" not in text:
        return np.arange(len(text) + 1)
    return np.cumsum([0, *map(len, GRAPHEME.findall(text))])


def spelling(source: Source) -> Spelling:
    """Decode with the model's tokenizer if it is on this machine, or else give the id. Nothing is downloaded."""
    if path := _tokenizer_file(source):
        from tokenizers import Tokenizer

        with suppress(ProbelineError):
            if template_hash(path.parent) == source.template:
                tokenizer = Tokenizer.from_file(str(path))
                return cache(lambda token: tokenizer.decode([token], skip_special_tokens=False) or " ")
    return " #{}".format


def _tokenizer_file(source: Source) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    if source.model is None or source.template is None:
        return None
    if (path := Path(source.model, TOKENIZER)).is_file():
        return path
    with suppress(ValueError):
        if isinstance(cached := try_to_load_from_cache(source.model, TOKENIZER, revision=source.revision), str):
            return Path(cached)
    return None
