"""Admitting a conversation: tokenising it once for the model and all its probes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from probeline._util.errors import ProbelineError
from probeline.activations.config import Rendering
from probeline.activations.source import Source, tokeniser_for
from probeline.activations.tokens import ID, Tokeniser
from probeline.data import Row
from probeline.monitor.reasoning import ReasoningRule
from probeline.monitor.watch import Track, Watch

VARIANTS_KEPT = 16
TAIL_TOKENS = 32
"""More than any template writes after its last message."""
RETRAIN = "Train that probe again from its rows"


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
        self, row: Row, watches: Sequence[Watch], context: int | None, variables: Mapping[str, Any] | None = None
    ) -> Prompt:
        """Tokenise a conversation for a model with `context` positions, or say why its reply cannot be monitored.

        The chat template is given today's date and `variables`.
        """
        rendering = _rendering(row, watches)
        [tokens] = self._live(rendering, date.today(), json.dumps(variables or {}, sort_keys=True))([row])
        ids = tokens.table[:, ID]
        if row.messages[-1].role == "assistant":
            raise ProbelineError(f"Row {row.id}: it ends in the assistant's turn. End it with a turn to answer.")
        limits = [context, *(watch.source.window for watch in watches if watch.reads_response)]
        if len(ids) >= (most := min(filter(None, limits), default=2**31)):
            raise PromptTooLong(
                f"Row {row.id}: it has {len(ids):,} tokens, and {most:,} fit with the reply. Shorten it."
            )
        try:
            tracks = [watch.start(tokens) for watch in watches]
        except ProbelineError as error:
            raise PromptTooLong(f"Row {row.id}: {error}.") from error
        tail, rule = self._backend.decode(ids[-TAIL_TOKENS:].tolist(), skip_special_tokens=False), None
        if any(watch.splits_response for watch in watches):
            opening, closing = self.template.bare_reasoning_tags
            rule = ReasoningRule(opening, closing, tail.rstrip().endswith(opening))
        return Prompt(row, ids, tuple(watches), tracks, most - len(ids), tail, rule)

    def _variant(self, rendering: Rendering, _today: date, variables: str) -> Tokeniser:
        """A tokeniser keeps rendered frames, which may hold the date, so each day has its own."""
        return self.offline[rendering].live(json.loads(variables))


def _rendering(row: Row, watches: Sequence[Watch]) -> Rendering:
    """The model is given one prompt, and each probe must read it in the form that it was trained on."""
    wanted = {watch.source.rendering for watch in watches}
    if "plain" not in wanted:
        return "native"
    if any(message.tools for message in row.messages):
        raise ProbelineError(
            f"Row {row.id}: it has tools, and a probe reads tools as plain text, as those of format 1 do. The model "
            f"could not call them in that form. {RETRAIN}, or score the conversation by itself."
        )
    if len(wanted) > 1 and any(message.has_structure for message in row.messages):
        raise ProbelineError(
            f"Row {row.id}: it has tool calls, results or reasoning. One probe reads those as plain text, as those of "
            f"format 1 do, and another as the chat template writes them, but the model is given one prompt. {RETRAIN}."
        )
    return "plain"
