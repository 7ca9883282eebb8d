"""Giving rows their marks, and reporting what could not be placed."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import NamedTuple

from probeline._util.errors import ProbelineError, some
from probeline.data import Mark, Row
from probeline.data.marks import responses
from probeline.llm.client import Client
from probeline.llm.config import LLMConfig
from probeline.llm.types import TOLERATED_OUTAGES, Usage, stop_at_outage
from probeline.studies.marking.align import NormalisedText, find_quote
from probeline.studies.marking.config import MarkConfig, Scope
from probeline.studies.marking.quotes import QuotesAndSpans, ask_for_quotes, read_quotes


class Unplaced(NamedTuple):
    id: str | int
    sentence: str


class Approximate(NamedTuple):
    id: str | int
    sentence: str
    found: str
    similarity: float


class Unanswered(NamedTuple):
    id: str | int
    why: str


@dataclass(repr=False)
class Marked:
    rows: list[Row] = field(default_factory=list)
    placed: Counter[str] = field(default_factory=Counter)
    """How many sentences or spans were placed by each method."""
    approximate: list[Approximate] = field(default_factory=list)
    """Sentences whose words differ from the text that was marked for them."""
    unplaced: list[Unplaced] = field(default_factory=list)
    failed: list[Unanswered] = field(default_factory=list)
    """Rows for which the LLM gave no usable answer. They have no marks."""
    unknown: list[str] = field(default_factory=list)
    """Names in the sentences file that no row has."""
    usage: Usage | None = None

    @property
    def unmarked(self) -> list[str | int]:
        return [row.id for row in self.rows if not row.marks]

    def __repr__(self) -> str:
        ways = ", ".join(f"{count:,} {how}" for how, count in self.placed.most_common()) or "none"
        return (
            f"Marked {len(self.rows) - len(self.unmarked):,} of {len(self.rows):,} rows. "
            f"Placed: {ways}. Not placed: {len(self.unplaced):,}."
        )

    def __str__(self) -> str:
        """Users' text is quoted, so that it cannot pass for a line of the report or hold terminal control codes."""
        lines = [repr(self)]
        for each in self.approximate:
            lines.append(f"row {each.id!r}: {each.sentence!r} placed on {each.found!r} ({each.similarity:.0f}% alike)")
        lines += [f"row {each.id!r}: not placed: {each.sentence!r}" for each in self.unplaced]
        lines += [f"row {each.id!r}: no answer: {each.why!r}" for each in self.failed]
        for title, names in (("Rows without marks", self.unmarked), ("Entries without a row", self.unknown)):
            lines += [f"{title}: {', '.join(map(repr, names))}"] if names else []
        return "\n".join([*lines, *([f"LLM: {self.usage}"] if self.usage else [])])


def in_scope(row: Row, scope: Scope) -> list[int]:
    """The positions of the messages that are marked and tested."""
    return responses(row.messages) if scope == "response" else list(range(len(row.messages)))


def mark_rows(rows: Sequence[Row], config: MarkConfig, llm: LLMConfig) -> Marked:
    """The rows with these marks in place of any they had."""
    if textless := [row.id for row in rows if not row.messages]:
        raise ProbelineError(f"Rows {some(textless)} are activations without text, so they have nothing to mark.")
    if llm.named and not config.concept:
        raise ProbelineError("An LLM is asked only about a --concept. Leave out --llm and --endpoint.")
    result = Marked()
    wanted: Sequence[QuotesAndSpans | str]
    if config.sentences:
        wanted, result.unknown = read_quotes(config.sentences, rows, config.sentences_key)
    elif config.regex:
        wanted = [_regex_marks(row, re.compile(config.regex), config) for row in rows]
    else:
        client = Client(llm)
        shown = ([row.messages[at] for at in in_scope(row, config.scope)] for row in rows)
        wanted = client.map(lambda messages: ask_for_quotes(client, messages, config), shown, "Marking")
        result.usage = client.usage
        if all(isinstance(each, str) for each in wanted):
            raise ProbelineError(
                f"The LLM gave no usable answer for any row ({wanted[0]!r}). "
                "Check the endpoint, or change --llm, --piece or --answer-tokens."
            )
        stop_at_outage("LLM", [each if isinstance(each, str) else None for each in wanted], TOLERATED_OUTAGES)
    for row, items in zip(rows, wanted, strict=True):
        if isinstance(items, str):
            result.failed.append(Unanswered(row.id, items))
        marks = set() if isinstance(items, str) else _place_marks(row, items, config, result)
        result.rows.append(replace(row, marks=tuple(sorted(marks, key=astuple))))
    return result


def _regex_marks(row: Row, pattern: re.Pattern[str], config: MarkConfig) -> QuotesAndSpans:
    marks: QuotesAndSpans = []
    for at in in_scope(row, config.scope):
        text = NormalisedText(row.messages[at].text)
        spans = (match.span() for match in pattern.finditer(text.text) if match[0])
        marks += (Mark(at, *(text.sentence(span) if config.whole_sentences else span)) for span in spans)
    return list(dict.fromkeys(marks))


def _place_marks(row: Row, items: QuotesAndSpans, config: MarkConfig, result: Marked) -> set[Mark]:
    texts = {at: NormalisedText(row.messages[at].text) for at in in_scope(row, config.scope)}
    marks = set()
    for item in items:
        if isinstance(item, Mark):
            marks.add(item)
            result.placed["exact"] += 1
        elif found := find_quote(item.text, texts, config.similarity):
            marks.update(Mark(*span, item.weight) for span in found.spans)
            result.placed[found.how] += 1
            if found.how == "fuzzy":
                message, start, end = found.spans[0]
                text = texts[message].text[start:end]
                result.approximate.append(Approximate(row.id, item.text, text, found.similarity))
        else:
            result.unplaced.append(Unplaced(row.id, item.text))
    return marks
