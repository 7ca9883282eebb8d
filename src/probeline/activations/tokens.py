"""The one path from a row to token ids, roles, character offsets and windows."""

import copy
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

import numpy as np

from probeline._util.errors import ProbelineError
from probeline._util.jobs import batched_by_size
from probeline.activations.config import Rendering
from probeline.activations.encoding import encode, spelled
from probeline.activations.rendering.frames import Placed, Rendered
from probeline.activations.rendering.native import NativeRenderer
from probeline.activations.rendering.plain import PlainRenderer
from probeline.activations.rendering.template import ChatTemplate
from probeline.data import Mark, Message, Role, Row, TextRole

ROLES = (*get_args(Role), "template", "reasoning")
TEMPLATE, REASONING = ROLES.index("template"), ROLES.index("reasoning")
ID, ROLE, MESSAGE, START, END = range(5)
"""Columns of a token table. START and END are offsets into the message's text. Markup has MESSAGE -1."""
CHARACTERS_PER_BATCH = 1 << 19
REPLY_TAGS = ("<think>", "</think>", "<tool_call>", "</tool_call>")
"""Control tokens that a model writes inside its reply. They end no turn, so there they stay single tokens."""
OVERLAP = 8
"""A later window repeats this fraction (one in eight) of its length as context."""


@dataclass(frozen=True)
class Tokens:
    table: np.ndarray
    """`[tokens, 5]`: every token that the model is given."""
    read: np.ndarray
    """The positions whose activations are kept, ascending. Empty if the row has no text in the chosen roles."""
    opening: int
    """How many tokens come before any content."""


class Tokeniser:
    def __init__(
        self,
        tokenizer: Any,
        roles: Sequence[TextRole] | None = None,
        rendering: Rendering = "native",
        embeddings: int | None = None,
    ) -> None:
        """`embeddings` is how many token ids the model has an embedding for."""
        self.template, self._native = ChatTemplate(tokenizer), rendering == "native"
        self._renderer = (NativeRenderer if self._native else PlainRenderer)(self.template)
        self._backend = tokenizer.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        self._roles, self._embeddings = roles, embeddings
        self._is_control = np.zeros(max(self.template.controls, default=0) + 2, bool)
        self._is_control[list(self.template.controls)] = True

    def live(self, variables: Mapping[str, Any]) -> "Tokeniser":
        """The same tokeniser with `ChatTemplate.live`."""
        other = copy.copy(self)
        other.template = self.template.live(variables)
        other._renderer = type(self._renderer)(other.template)
        return other

    def __call__(self, rows: Sequence[Row]) -> list[Tokens]:
        tokens: list[Tokens] = []
        for batch in batched_by_size(rows, lambda row: len(row.text), CHARACTERS_PER_BATCH):
            rendered, sampled = zip(*map(self._render, batch), strict=True)
            tokens += map(
                self._tokens, batch, rendered, encode([each.text for each in rendered], self._backend), sampled
            )
        return tokens

    def _render(self, row: Row) -> tuple[Rendered, np.ndarray | None]:
        """The rendered row. Or, if it ends in sampled tokens, its rendered prompt and the table of those tokens."""
        sampled = self._sampled_table(row.messages) if self._native and row.messages[-1].sampled_ids else None
        try:
            rendered = self._renderer(row.messages if sampled is None else row.messages[:-1])
        except ProbelineError as error:
            raise ProbelineError(f"Row {row.id}: {error}.") from error
        if sampled is not None:
            reasoning = self.template.reasoning_length(rendered.text, row.messages[-1].content)
            sampled[(sampled[:, MESSAGE] >= 0) & (sampled[:, START] < reasoning), ROLE] = REASONING
        return rendered, sampled

    def _sampled_table(self, messages: Sequence[Message]) -> np.ndarray | None:
        """None unless the ids spell the reply with this tokenizer, and do not end its turn."""
        reply, size = messages[-1], self._backend.get_vocab_size()
        ends = {self._backend.token_to_id(tag) for tag in self.template.reply_ends}
        if reply.role != "assistant" or len(messages) < 2 or messages[-2].role == "assistant":
            return None
        if any(token in ends or not 0 <= token < size for token in reply.sampled_ids):
            return None
        text, spans = spelled(reply.sampled_ids, self._backend)
        if text != reply.text:
            return None
        role, closing = ROLES.index("assistant"), encode([self.template.reply_closing], self._backend)[0][:, 0]
        lines = [(token, role, len(messages) - 1, *span) for token, span in zip(reply.sampled_ids, spans, strict=True)]
        return np.array([*lines, *((token, TEMPLATE, -1, 0, 0) for token in closing)], np.int32)

    def _tokens(self, row: Row, rendered: Rendered, encoded: np.ndarray, sampled: np.ndarray | None) -> Tokens:
        table = _token_table(
            self._spell_out_controls(encoded, rendered, row), rendered.placed, row.messages, self._native
        )
        if sampled is not None:
            table = np.concatenate([table, sampled])
        if self._embeddings is not None and (highest := int(table[:, ID].max())) >= self._embeddings:
            raise ProbelineError(
                f"Row {row.id} has the token {self._backend.id_to_token(highest)!r}, number {highest:,}, but the model "
                f"has only {self._embeddings:,} embeddings. Resize them, or use the model's own tokenizer."
            )
        content = table[:, MESSAGE] >= 0
        opening = int(content.argmax()) if content.any() else len(table)
        if self._roles is None:
            return Tokens(table, np.arange(opening, len(table)), opening)
        return Tokens(table, np.flatnonzero(in_roles(table, self._roles)), opening)

    def _spell_out_controls(self, encoded: np.ndarray, rendered: Rendered, row: Row) -> np.ndarray:
        """A control token that the template did not write becomes ordinary text, so that it cannot end a turn."""
        controls = np.flatnonzero(self._is_control.take(encoded[:, 0], mode="clip"))
        parts, done = [], 0
        for at, (token, start, end) in zip(controls.tolist(), encoded[controls].tolist(), strict=True):
            text = rendered.text[start:end]
            first, last = end - len(text.lstrip()), start + len(text.rstrip())
            nearest = bisect_left(rendered.untrusted, (last,)) - 1
            if nearest < 0 or rendered.untrusted[nearest][1] <= first or first >= last:
                continue
            speaker = rendered.untrusted[nearest][2]
            replying = speaker >= 0 and row.messages[speaker].role == "assistant"
            if self._native and replying and self.template.controls[token] in REPLY_TAGS:
                continue
            parts += [
                encoded[done:at],
                self._spelled_out(text, first - start + 1) + np.array([0, start, start], np.int32),
            ]
            done = at + 1
        return np.concatenate([*parts, encoded[done:]]) if parts else encoded

    def _spelled_out(self, text: str, cut: int) -> np.ndarray:
        head, tail = encode([text[:cut], text[cut:]], self._backend)
        return np.concatenate([head, tail + np.array([0, cut, cut], np.int32)])


def _token_table(encoded: np.ndarray, placed: list[Placed], messages: Sequence[Message], native: bool) -> np.ndarray:
    offsets = encoded[:, 1:]
    # Some tokenizers trim a space token to no width. It still stands for the character before.
    starts = np.maximum.accumulate(np.minimum(offsets[:, 0], offsets[:, 1] - 1))
    ends = np.maximum.accumulate(offsets[:, 1])
    table = np.full((len(encoded), 5), (0, TEMPLATE, -1, 0, 0), np.int32)
    table[:, ID] = encoded[:, 0]
    reasoning_ends = [message.reasoning_end if native else 0 for message in messages]
    for message, at, in_message in placed:
        start, end = int(at[0]), int(at[-1])
        if start >= end:
            continue
        # A Python integer would make NumPy convert the whole array for each search.
        inside = slice(ends.searchsorted(np.int32(start), "right"), starts.searchsorted(np.int32(end)))
        lines = table[inside]
        lines[:, ROLE], lines[:, MESSAGE] = ROLES.index(messages[message].role), message
        if len(at) == 2 and end - start == in_message[1] - in_message[0]:
            offsets[inside].clip(start, end, out=lines[:, START:])
            lines[:, START:] += in_message[0] - start
        else:
            exact = np.interp(offsets[inside], at, in_message)
            lines[:, START], lines[:, END] = np.floor(exact[:, 0]), np.ceil(exact[:, 1])
        if reasoning_ends[message]:
            lines[lines[:, START] < reasoning_ends[message], ROLE] = REASONING
    return table


def in_roles(table: np.ndarray, roles: Sequence[TextRole]) -> np.ndarray:
    """`[tokens]`: whether each token of the table has one of these roles."""
    return np.isin(table[:, ROLE], list(map(ROLES.index, roles)))


def roles_text(roles: Sequence[TextRole] | None) -> str:
    return " or ".join(roles or ["any role"])


def require_text(rows: Sequence[Row], lengths: Iterable[int], roles: Sequence[TextRole] | None) -> None:
    """Refuse rows in which there is nothing to read. `lengths` counts the tokens read of each."""
    for row, length in zip(rows, lengths, strict=True):
        if not length:
            raise ProbelineError(
                f"Row {row.id} has no text from {roles_text(roles)}, so there is nothing "
                "to read. Remove the row, or choose other --roles."
            )


class Window(NamedTuple):
    ids: np.ndarray
    """What the model is given."""
    keep: np.ndarray
    """The positions in `ids` to keep."""
    start: int
    """How many of the row's kept tokens come before these."""


def windows(tokens: Tokens, size: int) -> Iterator[Window]:
    """Each token to read lies in exactly one window. Windows do not depend on the text after them.

    A row with nothing to read has one empty window.
    """
    ids, read = tokens.table[:, ID], tokens.read
    if not len(read):
        yield Window(ids[:0], read, 0)
        return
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
