"""Giving rows their marks."""

import re
from collections.abc import Sequence
from dataclasses import astuple, replace

from probeline.data import Mark, Row
from probeline.data.marks import responses
from probeline.errors import ProbelineError, some
from probeline.llm import LLM, Client
from probeline.marking.align import find
from probeline.marking.asking import ask
from probeline.marking.marked import Approximate, Failed, Marked, Unplaced
from probeline.marking.quotes import Wanted, read_quotes
from probeline.marking.settings import Marking, Scope
from probeline.marking.text import Text


def in_scope(row: Row, scope: Scope) -> list[int]:
    """The positions of the messages that are marked and tested."""
    return responses(row.messages) if scope == "response" else list(range(len(row.messages)))


def mark_rows(rows: Sequence[Row], marking: Marking, llm: LLM) -> Marked:
    """The rows with these marks in place of any they had."""
    if textless := [row.id for row in rows if not row.messages]:
        raise ProbelineError(f"Rows {some(textless)} are activations without text, so they have nothing to mark.")
    if llm.named and not marking.concept:
        raise ProbelineError("An LLM is asked only about a --concept. Leave out --llm and --endpoint.")
    result = Marked()
    wanted: Sequence[Wanted | str]
    if marking.sentences:
        wanted, result.unknown = read_quotes(marking.sentences, rows, marking.sentences_key)
    elif marking.regex:
        wanted = [_matches(row, re.compile(marking.regex), marking) for row in rows]
    else:
        client = Client(llm)
        shown = ([row.messages[at] for at in in_scope(row, marking.scope)] for row in rows)
        wanted = client.map(lambda messages: ask(client, messages, marking), shown, "Marking")
        result.usage = client.usage
        if all(isinstance(each, str) for each in wanted):
            raise ProbelineError(
                f"The LLM gave no usable answer for any row ({wanted[0]!r}). "
                "Check the endpoint, or change --llm, --piece or --answer-tokens."
            )
    for row, items in zip(rows, wanted, strict=True):
        if isinstance(items, str):
            result.failed.append(Failed(row.id, items))
        marks = set() if isinstance(items, str) else _placed(row, items, marking, result)
        result.rows.append(replace(row, marks=tuple(sorted(marks, key=astuple))))
    return result


def _matches(row: Row, pattern: re.Pattern[str], marking: Marking) -> Wanted:
    marks: Wanted = []
    for at in in_scope(row, marking.scope):
        text = Text(row.messages[at].text)
        spans = (match.span() for match in pattern.finditer(text.text) if match[0])
        marks += (Mark(at, *(text.sentence(span) if marking.whole_sentences else span)) for span in spans)
    return list(dict.fromkeys(marks))


def _placed(row: Row, items: Wanted, marking: Marking, result: Marked) -> set[Mark]:
    texts = {at: Text(row.messages[at].text) for at in in_scope(row, marking.scope)}
    marks = set()
    for item in items:
        if isinstance(item, Mark):
            marks.add(item)
            result.placed["exact"] += 1
        elif found := find(item.text, texts, marking.similarity):
            marks.update(Mark(*span, item.weight) for span in found.spans)
            result.placed[found.how] += 1
            if found.how == "fuzzy":
                message, start, end = found.spans[0]
                text = texts[message].text[start:end]
                result.approximate.append(Approximate(row.id, item.text, text, found.similarity))
        else:
            result.unplaced.append(Unplaced(row.id, item.text))
    return marks
