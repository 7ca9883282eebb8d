"""Cutting a conversation into the cells that a page colours.

Cells are slices of the messages, not decoded tokens, so a character that spans several tokens stays whole.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex

from probeline._util.errors import ProbelineError
from probeline.activations.model.identity import template_hash
from probeline.activations.source import Source
from probeline.activations.tokens import END, ID, MESSAGE, REASONING, ROLE, START
from probeline.data import Message
from probeline.evaluation.formatting import readable

Spelling = Callable[[int], str]
"""The text of a token id."""
GRAPHEME = regex.compile(r"\X")
TOKENIZER = "tokenizer.json"


@dataclass(frozen=True)
class Block:
    """A message, its reasoning, a part that the template wrote elsewhere, or a run of tokens that belong to none."""

    role: str
    texts: list[str]
    counts: list[int]
    """How many tokens each text holds. Text that no probe read holds none."""
    markup: list[int]
    """The positions in `texts` of what the template wrote inside the message, such as the tags of a tool call."""


class TokenCell(NamedTuple):
    message: int
    """Its number, or -1 between messages."""
    role: str
    text: str
    tokens: int
    is_markup: bool = False


def blocks(messages: Sequence[Message], table: np.ndarray, spell: Spelling) -> list[Block]:
    """Every token of `table` in order, and the text that none of them holds in its place."""
    owners = _owners(table[:, MESSAGE])
    order = np.argsort(owners, kind="stable")
    lines_of = {
        int(owners[own[0]]): own for own in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) if len(own)
    }
    at_token: dict[int, list[TokenCell]] = {}
    for place in lines_of.pop(-1, order[:0]).tolist():
        token = int(table[place, ID])
        at_token[place] = [
            TokenCell(-1, "template" if messages else "tokens", spell(token) if token >= 0 else f" {place}", 1)
        ]
    for number, places in lines_of.items():
        at_token |= _message_cells(number, messages[number], table, places, spell)
    unread = [number for number in reversed(range(len(messages))) if number not in lines_of]
    cells: list[TokenCell] = []
    for place in [*sorted(at_token), None]:
        while unread and (place is None or unread[-1] < owners[place]):
            number = unread.pop()
            message = messages[number]
            cells += _unread_cells(number, message, 0, len(message.text)) or [TokenCell(number, message.role, "", 0)]
        cells += [] if place is None else at_token[place]
    found = []
    for (_, role), group in groupby(cells, lambda cell: (cell.message, cell.role)):
        own = list(group)
        markup = [at for at, cell in enumerate(own) if cell.is_markup]
        found.append(Block(role, [readable(cell.text) for cell in own], [cell.tokens for cell in own], markup))
    return found


def _owners(numbers: np.ndarray) -> np.ndarray:
    """Each token's message. The template's tokens between two parts of one message count as that message's."""
    owners, spoken = numbers.copy(), np.flatnonzero(numbers >= 0)
    for at in np.flatnonzero((np.diff(spoken) > 1) & (np.diff(numbers[spoken]) == 0)):
        owners[spoken[at] : spoken[at + 1]] = numbers[spoken[at]]
    return owners


def _message_cells(
    number: int, message: Message, table: np.ndarray, places: np.ndarray, spell: Spelling
) -> dict[int, list[TokenCell]]:
    """The cells of the tokens at `places`, each list under the place of its first token."""
    text, edges, lines = message.text, _edges(message.text), table[places]
    is_markup = _is_markup(lines, text)
    roles = ["reasoning" if role == REASONING else message.role for role in lines[:, ROLE].tolist()]
    cells = {
        int(places[at]): [TokenCell(number, roles[at], spell(int(lines[at, ID])), 1, is_markup=True)]
        for at in np.flatnonzero(is_markup).tolist()
    }
    shown, spans = np.zeros(len(text), bool), {}
    for run in _runs(lines, places, np.flatnonzero(~is_markup), text):
        cuts, counts = _cuts(lines[run], text, edges, shown)
        shown[cuts[0] : cuts[-1]] = True
        firsts = run[np.cumsum([0, *counts[:-1]])].tolist()
        cells[place := int(places[run[0]])] = [
            TokenCell(number, roles[first], text[start:end], count)
            for first, (start, end), count in zip(firsts, pairwise(cuts), counts, strict=True)
        ]
        spans[place] = cuts[0], cuts[-1]
    hidden = _replaced_by_markup(message, lines, is_markup)
    left = np.flatnonzero(np.diff(~(shown | hidden), prepend=False, append=False)).reshape(-1, 2).tolist()
    by_end = sorted((end, place) for place, (_, end) in spans.items())
    last_end, opening = (by_end[-1][0] if by_end else -1), []
    for start, end in left:
        unread = _unread_cells(number, message, start, end)
        if not (before := bisect_right(by_end, (start, len(table)))):
            opening += unread
        else:
            cells[max(cells) if start >= last_end else by_end[before - 1][1]] += unread
    cells[min(cells)][:0] = opening
    return cells


def _is_markup(lines: np.ndarray, text: str) -> np.ndarray:
    """Tokens that hold none of the message's text. A space that the tokenizer trimmed to no width does hold some."""
    is_markup = (lines[:, MESSAGE] < 0) | (lines[:, START] == lines[:, END])
    for at in np.flatnonzero(is_markup & (lines[:, MESSAGE] >= 0)).tolist():
        end = int(lines[at, END])
        is_markup[at] = not (end > (lines[at - 1, END] if at else 0) and text[end - 1 : end].isspace())
    return is_markup


def _runs(lines: np.ndarray, places: np.ndarray, spoken: np.ndarray, text: str) -> list[np.ndarray]:
    """`spoken`, the positions in `lines` of tokens with text, cut where they do not follow each other in the text."""
    starts, ends = lines[spoken, START], lines[spoken, END]
    apart = (np.diff(places[spoken]) > 1) | (np.diff(ends) < 0)
    for at in np.flatnonzero(starts[1:] > ends[:-1]).tolist():
        apart[at] |= not text[ends[at] : starts[at + 1]].isspace()
    return np.split(spoken, np.flatnonzero(apart) + 1) if len(spoken) else []


def _cuts(run: np.ndarray, text: str, edges: np.ndarray, shown: np.ndarray) -> tuple[list[int], list[int]]:
    """The edges of a run's cells in `text`, and how many tokens each cell holds."""
    ends = np.maximum.accumulate(run[:, END]).clip(0, len(text))
    # Some tokenizers leave a token's leading space out of its offsets.
    first = min(int(run[0, START]), max(int(ends[0]) - 1, 0))
    first = 0 if text[:first].isspace() and not shown[0] else first
    starts = np.maximum.accumulate(np.minimum(run[:, START], [first, *ends[:-1]]))
    stop = int(edges[edges.searchsorted(ends[-1])])
    starts = edges[edges.searchsorted(starts.clip(0, max(stop - 1, 0)), "right") - 1]
    cuts, counts = np.unique(starts, return_counts=True)
    return [*cuts.tolist(), stop], counts.tolist()


def _replaced_by_markup(message: Message, lines: np.ndarray, is_markup: np.ndarray) -> np.ndarray:
    """The characters of the plain form that markup stands for: the syntax of calls and tools, and separators."""
    hidden, before = np.zeros(len(message.text), bool), 0
    spoken = np.flatnonzero(~is_markup)
    spoken = spoken[np.argsort(lines[spoken, START], kind="stable")]
    starts = lines[spoken, START]
    for field, start, end in message.sections:
        if len(own := spoken[starts.searchsorted(start) : starts.searchsorted(end)]):
            hidden[before:start] = own.min() > 0 and is_markup[own.min() - 1]
            hidden[start:end] = field in ("call", "tools") and is_markup[max(own.min() - 1, 0) : own.max() + 1].any()
        before = end
    return hidden


def _unread_cells(number: int, message: Message, start: int, end: int) -> list[TokenCell]:
    cut = min(max(message.reasoning_end, start), end)
    parts = ("reasoning", message.text[start:cut]), (message.role, message.text[cut:end])
    return [TokenCell(number, role, text, 0) for role, text in parts if text]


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
