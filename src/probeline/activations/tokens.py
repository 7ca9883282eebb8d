"""The one path from a row to token ids, roles, character offsets and windows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, get_args

import numpy as np

from probeline._util.errors import ProbelineError
from probeline._util.jobs import batched_by_size
from probeline.activations.template import Placed, Template
from probeline.data import Mark, Role, Row

ROLES = (*get_args(Role), "template")
TEMPLATE = ROLES.index("template")
ID, ROLE, MESSAGE, START, END = range(5)
"""Columns of a token table. START and END are offsets into the message's text. Markup has MESSAGE -1."""
CHARACTERS_PER_BATCH = 1 << 20
OVERLAP = 8
"""A later window repeats this fraction (one in eight) of its length as context."""


@dataclass(frozen=True)
class Tokens:
    table: np.ndarray
    """`[tokens, 5]`: every token that the model is given."""
    read: np.ndarray
    """The positions whose activations are kept, ascending."""
    opening: int
    """How many tokens come before any content."""


class Tokeniser:
    def __init__(self, tokenizer: Any, roles: Sequence[Role] | None = None) -> None:
        self._template = Template(tokenizer)
        self._backend = tokenizer.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        self._roles = roles
        markup = str(tokenizer.chat_template or "")
        self._controls = {
            index: token.content
            for index, token in self._backend.get_added_tokens_decoder().items()
            if index != tokenizer.unk_token_id or token.content in (tokenizer.eos_token, tokenizer.bos_token)
            if token.special or (token.content.strip() and token.content in markup)
        }

    def __call__(self, rows: Sequence[Row]) -> list[Tokens]:
        tokens: list[Tokens] = []
        for batch in batched_by_size(rows, lambda row: len(row.text), CHARACTERS_PER_BATCH):
            texts, placed = zip(*map(self._render, batch), strict=True)
            tokens += map(
                self._tokens, batch, placed, self._backend.encode_batch(list(texts), add_special_tokens=False)
            )
        return tokens

    def _render(self, row: Row) -> tuple[str, list[Placed]]:
        try:
            return self._template.render(row.messages)
        except ProbelineError as error:
            raise ProbelineError(f"Row {row.id}: {error}.") from error

    def _tokens(self, row: Row, placed: list[Placed], encoding: Any) -> Tokens:
        ids = encoding.ids
        offsets = np.fromiter(chain.from_iterable(encoding.offsets), np.int32).reshape(-1, 2)
        # Some tokenizers trim a space token to no width. It still stands for the character before.
        starts = np.maximum.accumulate(np.minimum(offsets[:, 0], offsets[:, 1] - 1))
        ends = np.maximum.accumulate(offsets[:, 1])
        table = np.full((len(ids), 5), (0, TEMPLATE, -1, 0, 0), np.int32)
        table[:, ID] = ids
        for start, end, message, skipped in placed:
            if start < end:
                inside = slice(ends.searchsorted(start, "right"), starts.searchsorted(end))
                table[inside, ROLE] = ROLES.index(row.messages[message].role)
                table[inside, MESSAGE] = message
                table[inside, START:] = offsets[inside].clip(start, end) - start + skipped
        content = np.flatnonzero(table[:, MESSAGE] >= 0)
        if not self._controls.keys().isdisjoint(table[content, ID].tolist()):
            table = self._disarmed(table, row)
        if self._roles is not None:
            read = np.flatnonzero(np.isin(table[:, ROLE], [ROLES.index(role) for role in self._roles]))
        else:
            read = np.arange(content[0], len(table)) if len(content) else content
        if not len(read):
            raise ProbelineError(
                f"Row {row.id} has no text from {' or '.join(self._roles or ['any role'])}, so there is nothing "
                "to read. Remove the row, or choose other --roles."
            )
        return Tokens(table, read, int(content[0]))

    def _disarmed(self, table: np.ndarray, row: Row) -> np.ndarray:
        """Spell out control tokens that stand in content, so that they cannot end a turn."""
        lines = []
        for token, role, message, start, end in table.tolist():
            text = row.messages[message].text[start:end] if message >= 0 and token in self._controls else ""
            if not text.strip():
                lines.append((token, role, message, start, end))
                continue
            cut = len(text) - len(text.lstrip()) + 1
            for at, part in ((start, text[:cut]), (start + cut, text[cut:])):
                plain = self._backend.encode(part, add_special_tokens=False)
                lines += [
                    (i, role, message, at + a, at + b) for i, (a, b) in zip(plain.ids, plain.offsets, strict=True)
                ]
        return np.array(lines, np.int32)


class Window(NamedTuple):
    ids: np.ndarray
    """What the model is given."""
    keep: np.ndarray
    """The positions in `ids` to keep."""
    start: int
    """How many of the row's kept tokens come before these."""


def windows(tokens: Tokens, size: int) -> Iterator[Window]:
    """Each token to read lies in exactly one window. Windows do not depend on the text after them."""
    ids, read = tokens.table[:, ID], tokens.read
    # Models lean on their start token and system prompt, so every window gets the opening again.
    opening = ids[: min(tokens.opening, size // OVERLAP)]
    begin, end, lead = 0, size, ids[:0]
    while begin <= read[-1]:
        first, last = read.searchsorted([begin, end])
        if first < last:
            keep = read[first:last] - begin + len(lead)
            yield Window(np.concatenate([lead, ids[begin : read[last - 1] + 1]]), keep, int(first))
        lead = np.concatenate([opening, ids[end - size // OVERLAP : end]])
        begin, end = end, end + size - len(lead)


def token_weights(marks: Iterable[Mark], table: np.ndarray) -> np.ndarray:
    """`[tokens]`: the weight of the heaviest mark that shares a character with each token, else 0.

    `table` is `Store.tokens(i)`.
    """
    weights = np.zeros(len(table), np.float32)
    content = np.flatnonzero(table[:, MESSAGE] >= 0)
    # A template may reorder messages. Within one, tokens ascend.
    content = content[np.argsort(table[content, MESSAGE], kind="stable")]
    message, start, end = table[content][:, [MESSAGE, START, END]].astype(np.int64).T
    # A space token that the tokenizer trimmed to no width stands for the character before it.
    starts = np.maximum.accumulate((message << 32) + np.minimum(start, end - 1))
    ends = np.maximum.accumulate((message << 32) + end)
    for mark in marks:
        base = mark.message << 32
        inside = content[ends.searchsorted(base + mark.start, "right") : starts.searchsorted(base + mark.end)]
        weights[inside] = np.maximum(weights[inside], mark.weight)
    return weights
