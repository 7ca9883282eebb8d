"""Admitting a conversation: tokenising it once for the model and all its probes."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from probeline._util.errors import ProbelineError
from probeline.activations.config import Rendering
from probeline.activations.source import Source, tokeniser_for
from probeline.activations.tokens import ID, TEMPLATE, Tokeniser, Tokens
from probeline.data import Row
from probeline.monitor.reasoning import ReasoningRule
from probeline.monitor.watch import Track, Watch

VARIANTS_KEPT = 16
TAIL_TOKENS = 32
"""More than any template writes after its last message."""


class PromptTooLong(ProbelineError):
    """The prompt does not fit the model's context or a probe's window."""


class Prompt(NamedTuple):
    """A conversation that is tokenised and that every watch can read."""

    row: Row
    ids: np.ndarray
    watches: tuple[Watch, ...]
    tracks: list[Track]
    """One for each watch."""
    room: int
    """How many tokens may follow."""
    tail: str
    """The text of the last tokens, in which a template may have begun the reply."""
    unread: list[Watch]
    """The watches that need the conversation in another form than these tokens. Their tracks read nothing."""
    reasoning: ReasoningRule | None
    """Set if a watch reads only one of reasoning and the rest of a reply. The engine then sets `Track.reasoning`."""


class Tokenisers:
    """One model's tokenisers. They read every role, so that probes can share their tokens."""

    def __init__(self, source: Source, folder: Path, tokenizer: Any) -> None:
        self.offline: dict[Rendering, Tokeniser] = {
            rendering: tokeniser_for(replace(source, roles=None, rendering=rendering), folder, tokenizer)
            for rendering in get_args(Rendering)
        }
        """As `score` tokenises, with a fixed date."""
        self.template, self._backend = self.offline["native"].template, tokenizer.backend_tokenizer
        self._live = lru_cache(VARIANTS_KEPT)(self._variant)

    def admit(
        self,
        row: Row,
        watches: Sequence[Watch],
        context: int | None,
        variables: Mapping[str, Any] | None = None,
        scored_apart: Collection[Watch] = (),
    ) -> Prompt:
        """Tokenise a conversation for a model with `context` positions, or say why its reply cannot be monitored.

        The chat template is given today's date and `variables`. The caller can score the prompt in another pass for
        the watches in `scored_apart`, and must do so for those that come back as `unread`.
        """
        plain = [watch for watch in watches if watch.source.rendering == "plain"]
        # A model cannot call tools that are given to it as plain text.
        native = len(plain) < len(watches) or any(message.tools for message in row.messages)
        unread = plain if native and any(message.has_structure for message in row.messages) else []
        if any(watch not in scored_apart for watch in unread):
            raise ProbelineError(
                f"Row {row.id}: a probe reads tools, calls and reasoning as plain text, as those of format 1 do, so it "
                "cannot follow a model that is given them in its own form. Train that probe again from its rows."
            )
        rendering = "native" if native else "plain"
        [tokens] = self._live(rendering, date.today(), json.dumps(variables or {}, sort_keys=True))([row])
        if row.messages[-1].role == "assistant":
            raise ProbelineError(f"Row {row.id}: it ends in the assistant's turn. End it with a turn to answer.")
        return self._prompt(row, tokens, watches, unread, context)

    def admit_raw(
        self, row: Row, watches: Sequence[Watch], context: int | None, scored_apart: Collection[Watch] = ()
    ) -> Prompt:
        """As `admit`, for a model that is given the text of the row's one message without the chat template.

        Nothing says who wrote which part of that text. So a watch in `scored_apart` that reads users comes back as
        `unread`, to score it as a user's message, and any other reads every token.
        """
        ids = self._backend.encode(row.messages[0].content).ids
        table = np.full((len(ids), 5), (0, TEMPLATE, -1, 0, 0), np.int32)
        table[:, ID] = ids
        unread = [watch for watch in scored_apart if "user" in (watch.source.roles or ["user"])]
        prompt = self._prompt(row, Tokens(table, np.arange(0), 0), watches, unread, context)
        for watch, track in zip(watches, prompt.tracks, strict=True):
            if watch not in unread:
                # No probe is trained on a model's first token, whose activation is far larger than any other.
                track.read = np.arange(len(ids) > 1, len(ids))
        return prompt

    def _prompt(
        self, row: Row, tokens: Tokens, watches: Sequence[Watch], unread: list[Watch], context: int | None
    ) -> Prompt:
        ids = tokens.table[:, ID]
        limits = [context, *(watch.source.window for watch in watches if watch.reads_response)]
        if len(ids) >= (most := min(filter(None, limits), default=2**31)):
            raise PromptTooLong(
                f"Row {row.id}: it has {len(ids):,} tokens, and {most:,} fit with the reply. Shorten it."
            )
        try:
            tracks = [
                watch.start(replace(tokens, read=tokens.read[:0]) if watch in unread else tokens) for watch in watches
            ]
        except ProbelineError as error:
            raise PromptTooLong(f"Row {row.id}: {error}.") from error
        tail, rule = self._backend.decode(ids[-TAIL_TOKENS:].tolist(), skip_special_tokens=False), None
        if any(watch.splits_response for watch in watches):
            rule = ReasoningRule(*self.template.bare_reasoning_tags, self.template.opens_reasoning(tail))
        return Prompt(row, ids, tuple(watches), tracks, most - len(ids), tail, unread, rule)

    def _variant(self, rendering: Rendering, _today: date, variables: str) -> Tokeniser:
        """A tokeniser keeps rendered frames, which may hold the date, so each day has its own."""
        return self.offline[rendering].live(json.loads(variables))
