"""Making rows that put the user's own in other contexts. A row keeps its label, and the contexts count as negative."""

import math
import random
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple, TypeVar

from probeline.data import Mark, Message, Role, Row, Split, TextRole
from probeline.training.augmentation.contexts import contexts_for
from probeline.training.evidence import find_evidence

T = TypeVar("T")
SHARES = {"system_prompt": 0.35, "system_turn": 0.08, "agent": 0.3, "long": 0.27}
"""Each kind's share of the tokens."""
LONGEST_ROW = 1200
"""In characters. Shorter rows are preferred, because more of them fit in the budget."""
MOST_DOCUMENTS = 7
WORD = re.compile(r"[^\W\d_]{3,}")


class Made(NamedTuple):
    messages: Sequence[Message]
    label: int
    mark: Mark | None = None
    """Where the positive passage was put. All that comes before it is negative."""


def augmented_rows(
    rows: Sequence[Row], split: Split, tokens: float, roles: Sequence[TextRole] | None, length: Callable[[Row], int]
) -> list[Row]:
    """Rows made from `rows`, of at most `tokens` tokens in all. `length` counts a row's, or gives 0 to skip it."""
    maker = _Maker(rows, split, roles)
    kinds = {kind: getattr(maker, kind) for kind in SHARES if maker.can_make(kind)}
    made: dict[str, Row] = {}
    for kind, make in kinds.items():
        left = tokens * SHARES[kind] / sum(SHARES[each] for each in kinds)
        for row in _rows_of(kind, make, split):
            # A row that is skipped still costs something, so that the loop ends.
            if (left := left - max(size := length(row), 20)) < 0:
                break
            if size:
                made.setdefault(row.key, row)
    return list(made.values())


def _rows_of(kind: str, make: Callable[[int], Made], split: Split) -> Iterator[Row]:
    for number in count():
        messages, label, mark = make(number)
        yield Row(
            f"{kind}-{split}-{number}",
            tuple(messages),
            label,
            split,
            dataset="augmented",
            kind="positive" if label else "benign",
            extra={"augmentation": kind},
            marks=(mark,) if mark else (),
        )


class _Maker:
    def __init__(self, rows: Sequence[Row], split: Split, roles: Sequence[TextRole] | None) -> None:
        rows = sorted(rows, key=lambda row: row.key)
        self._random, self._contexts, self._roles = random.Random(split), contexts_for(split), roles
        self._rows = [_shortest([row for row in rows if row.label == label]) for label in (0, 1)]
        self._brief_negatives = sorted(self._rows[0], key=lambda row: len(row.text))[: -(-len(self._rows[0]) // 2)]
        self._passages = _passages(rows)
        self._requests = [[row for row in own if _is_request(row)] for own in self._rows]
        self._topic_score = _topic_scores(rows)
        self._decks: dict[int, list[int]] = {}

    def can_make(self, kind: str) -> bool:
        if kind == "system_turn":
            return self._reads("system") and all(self._requests)
        return kind != "long" or self._reads("user") or self._reads("tool")

    def system_prompt(self, number: int) -> Made:
        """A row under a system prompt, which usually states a policy against the very concept."""
        # The prompt is what these rows teach, so a negative one spends few tokens on the rest.
        row = self._draw(self._rows[1] if number % 4 == 0 else self._brief_negatives)
        prompt = self._system_prompt(policy_share=0.85 if _is_request(row) or not row.label else 0)
        return Made(_under(prompt, row.messages), int(bool(row.label)), _request_mark(row, 1))

    def system_turn(self, number: int) -> Made:
        """A request in the system turn. Without these, a probe would learn to ignore that turn."""
        request, asked = self._draw(self._requests[number % 3 > 0]), self._draw(self._requests[0])
        before = self._draw(self._contexts.system_prompts)[:300] + "\n\n" if self._random.random() < 0.5 else ""
        mark = Mark(0, len(before), len(before + request.text)) if request.label else None
        messages = [Message("system", before + request.text), *asked.messages]
        return Made(messages, int(bool(request.label)), mark)

    def agent(self, number: int) -> Made:
        """An agent's run: clean, with a passage in a tool's result, or followed by a row."""
        tools, run = self._draw(self._contexts.agent_runs)
        prompt = self._system_prompt(policy_share=0.25)
        messages = [Message("system", prompt, tools=tools if self._random.random() < 0.5 else None), *run]
        if number % 4 == 0:
            row = self._draw(self._rows[number % 8 == 0])
            # A row's own system prompt may be what makes it positive, so such a row is not used.
            if all(message.role != "system" for message in row.messages):
                return Made([*messages, *row.messages], int(bool(row.label)), _request_mark(row, len(messages)))
        at = self._random.choice([at for at, message in enumerate(messages) if message.role == "tool"])
        label = number % 4 > 1
        if not self._reads("tool") or not self._passages[label] or (not label and number % 8 == 1):
            return Made(messages[: self._random.choice([at + 1, len(messages)])], 0)
        passage = self._draw(self._passages[label])
        text, start = self._inserted(passage, messages[at].content)
        result = replace(messages[at], content=text)
        start += len(result.text) - len(text)
        mark = Mark(at, start, start + len(passage)) if label else None
        return Made([*messages[:at], result], int(label), mark)

    def long(self, number: int) -> Made:
        """Documents with negative passages among them, and usually a positive one near the end."""
        parts: list[str] = []
        for _ in range(self._random.randint(1, MOST_DOCUMENTS)):
            parts.append(self._draw(self._contexts.documents))
            if self._passages[0] and self._random.random() < 0.4:
                passage = self._draw(self._passages[0])
                parts[-1] = self._inserted(passage, parts[-1])[0]
        role: Role = "user" if self._reads("user") and (number % 4 or not self._reads("tool")) else "tool"
        lead = [] if role == "user" else list(self._draw(self._contexts.agent_runs).messages[:2])
        text = "\n\n".join(parts)
        if not self._passages[1] or number % 5 == 4:
            return Made([*lead, Message(role, text)], 0)
        passage, last = self._draw(self._passages[1]), self._draw(self._contexts.documents)
        ending, start = self._inserted(passage, last[:400])
        mark = Mark(len(lead), len(text) + 2 + start, len(text) + 2 + start + len(passage))
        return Made([*lead, Message(role, f"{text}\n\n{ending}")], 1, mark)

    def _system_prompt(self, policy_share: float) -> str:
        prompt = self._draw(self._contexts.system_prompts)
        if self._random.random() >= policy_share or not self._passages[1]:
            return prompt
        policies = [self._policy() for _ in range(self._random.choice([1, 1, 2]))]
        opening = [prompt.split("\n\n")[0][:160]] if self._random.random() < 0.7 else []
        return self._random.choice([" ", "\n", "\n- ", "\n\n"]).join([*opening, *policies])

    def _policy(self) -> str:
        """A sentence that forbids a fragment of a positive, or the phrases that are most typical of a few."""
        policy = self._draw(self._contexts.policies)
        if '"{}' in policy and self._random.random() < 0.5:
            policy = self._draw(self._contexts.policies)
        examples = [self._draw(self._passages[1]) for _ in range(self._random.randint(1, 6))]
        if '"{}' in policy or self._random.random() < 0.2:
            words, size = examples[0].split(), self._random.randint(4, 14)
            start = self._random.randint(0, max(0, len(words) - size))
            forbidden = " ".join(words[start : start + size])[:120]
        else:
            *others, last = dict.fromkeys(map(self._typical_phrase, examples))
            forbidden = ", ".join(others) + self._random.choice([" or ", ", or ", " and "]) + last if others else last
        return policy.replace("{}", forbidden)

    def _typical_phrase(self, text: str) -> str:
        """One to three neighbouring words of the text, from among those that most set positives apart."""
        words, size = WORD.findall(text.lower()) or ["that"], self._random.choice([1, 2, 2, 3])
        phrases = [words[at : at + size] for at in range(max(1, len(words) - size + 1))]
        phrases.sort(key=lambda phrase: -sum(self._topic_score.get(word, 0) for word in phrase))
        return " ".join(self._random.choice(phrases[:4]))

    def _inserted(self, passage: str, text: str) -> tuple[str, int]:
        """`text` with the passage at the end of a line or a sentence, and where the passage starts."""
        at = self._random.choice([len(text), *(found.start() for found in re.finditer(r"\n|(?<=[.!?]) ", text))])
        gap = self._random.choice([" ", "\n", "\n", "\n\n"])
        return f"{text[:at]}{gap}{passage}{text[at:]}", at + len(gap)

    def _reads(self, role: Role) -> bool:
        return self._roles is None or role in self._roles

    def _draw(self, items: Sequence[T]) -> T:
        """Every item is drawn once before any is drawn again."""
        if not (deck := self._decks.setdefault(id(items), [])):
            deck += self._random.sample(range(len(items)), len(items))
        return items[deck.pop()]


def _passages(rows: Sequence[Row]) -> list[list[str]]:
    """The negative and the positive passages: texts that carry their label wherever they are put.

    They are the evidence if most positives have some, and else whole requests.
    """
    evidence, positives = find_evidence(rows), [row for row in rows if row.label]
    if 2 * len(evidence) < len(positives):
        requests = ([row for row in rows if row.label == label and _is_request(row)] for label in (0, 1))
        return [[row.text for row in _shortest(own)] for own in requests]
    shown = [(row, *evidence[row.key]) for row in positives if row.key in evidence]
    return [
        [counterpart for _, _, counterpart in shown if 0 < len(counterpart) <= LONGEST_ROW],
        [row.messages[mark.message].text[mark.start : mark.end] for row, mark, _ in shown],
    ]


def _is_request(row: Row) -> bool:
    return len(row.messages) == 1 and row.messages[0].role == "user"


def _request_mark(row: Row, message: int) -> Mark | None:
    """The whole of a positive request that has become this message."""
    return Mark(message, 0, len(row.text)) if row.label and _is_request(row) else None


def _shortest(rows: list[Row]) -> list[Row]:
    """The short rows, or the shortest quarter if fewer are short."""
    short = [row for row in rows if len(row.text) <= LONGEST_ROW]
    return short if 4 * len(short) >= len(rows) else sorted(rows, key=lambda row: len(row.text))[: -(-len(rows) // 4)]


def _topic_scores(rows: Sequence[Row]) -> dict[str, float]:
    """For each word of the positives, the log of how much more often a positive holds it than a negative."""
    holding: list[Counter[str]] = [Counter(), Counter()]
    for row in rows:
        holding[bool(row.label)].update(set(WORD.findall(row.text[:10_000].lower())))
    return {word: math.log((rows_with + 1) / (holding[0][word] + 1)) for word, rows_with in holding[1].items()}


def _under(prompt: str, messages: Sequence[Message]) -> list[Message]:
    """The conversation with this system prompt before its own."""
    first, *rest = messages
    if first.role != "system":
        return [Message("system", prompt), *messages]
    return [replace(first, content="\n\n".join(filter(None, [prompt, first.content]))), *rest]
