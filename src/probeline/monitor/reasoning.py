"""Telling a live reply's reasoning from the rest, by the rule that `ChatTemplate.reasoning_length` applies offline."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from probeline.monitor.detokeniser import Detokeniser


class ReasoningRule(NamedTuple):
    """Plain values, so that it can be sent to another process."""

    opening: str
    closing: str
    opened: bool
    """The prompt ends in the opening tag."""


class ReasoningCounter:
    """Follows one reply. Its reasoning is a run of tokens at its start, up to and including the closing tag."""

    def __init__(self, rule: ReasoningRule, tokenizer: Any) -> None:
        self._rule, self._spell = rule, Detokeniser(tokenizer, markup=True)
        self._opened, self._text, self._seen = rule.opened, "", 0
        self._count: int | None = None

    def count(self, tokens: Sequence[int], *, ended: bool) -> int | None:
        """How many of the reply's `tokens` so far are reasoning. Each call takes the whole reply.

        It is None while the reply may still grow into the opening tag. No token may be read until that is known.
        """
        opening, closing, _ = self._rule
        while self._count is None and self._seen < len(tokens):
            self._text += self._spell.add([tokens[self._seen]])
            self._seen += 1
            if not self._opened:
                self._text = self._text.lstrip()
                self._opened = self._text.startswith(opening)
                if not self._opened and not opening.startswith(self._text):
                    self._count = 0
            if self._opened:
                self._count = self._seen if closing in self._text else None
                self._text = self._text[-len(closing) :]
        if self._count is not None:
            return self._count
        return len(tokens) if self._opened else 0 if ended else None
