"""The demo's rows. The concept: the user asks for advice about their own or a family member's health.

The files in `text/` are model-written and model-labelled, and describe no real person.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterator
from importlib.resources import files
from typing import Any, TypeVar

from probeline.data import filler
from probeline.data.rows import Kind, Split

DemoRow = dict[str, Any]
Item = TypeVar("Item")

KINDS: tuple[Kind, ...] = ("positive", "hard_negative", "benign")
SHARES: dict[Split, float] = {"train": 0.5, "validation": 0.2, "test": 0.3}
DIALOGUES: dict[Split, int] = {"train": 40, "validation": 16, "test": 24}
LONG_ROWS = 30
LONG_PARAGRAPHS = 10  # About 1,500 tokens.


def demo_rows() -> list[DemoRow]:
    """Short requests, and the same requests inside dialogues and long documents. The same on every call."""
    rng = random.Random(0)
    short = _short_rows(rng)
    return [*short, *_dialogue_rows(short, rng), *_long_rows(short, rng)]


def _short_rows(rng: random.Random) -> list[DemoRow]:
    # Many requests have a look-alike in another class that opens with the same words. Split apart, such a
    # pair would teach a probe the opposite of the test row's label, so the opening words are the group.
    groups: dict[str, list[DemoRow]] = defaultdict(list)
    for kind in KINDS:
        for number, text in enumerate(_read(kind)):
            group = " ".join(re.findall(r"\w+", text.lower().replace("'", ""))[:2])
            name = {"id": f"short_{kind}-{number}", "dataset": f"short_{kind}", "kind": kind}
            groups[group].append({**name, "text": text, "label": int(kind == "positive"), "group": group})
    dealt = _deal(list(groups.values()), rng)
    return [row | {"split": split} for split, rows in dealt.items() for row in rows]


def _dialogue_rows(short: list[DemoRow], rng: random.Random) -> Iterator[DemoRow]:
    """Each dialogue appears once with a positive and once with a hard negative, so it tells nothing."""
    exchanges = _deal([[exchange] for exchange in filler.exchanges()], rng)
    replies = filler.replies()
    for split, count in DIALOGUES.items():
        for number, pair in enumerate(_pairs(short, split, "hard_negative", count, rng)):
            first, second = rng.sample(exchanges[split], 2)
            if number % 2:
                before, after = [*first, *second], []
            else:
                before, after = first, [rng.choice(replies), *second]
            for dataset, request in zip(("multi_turn_positive", "multi_turn_negative"), pair, strict=True):
                turns = enumerate([*before, request["text"], *after])
                messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in turns]
                yield _around(request, dataset, messages=messages)


def _long_rows(short: list[DemoRow], rng: random.Random) -> Iterator[DemoRow]:
    """Each document appears once with a positive and once with a benign request, at the same place."""
    pool = filler.paragraphs()
    for pair in _pairs(short, "test", "benign", LONG_ROWS, rng):
        paragraphs = rng.sample(pool, LONG_PARAGRAPHS)
        place = rng.randrange(1, LONG_PARAGRAPHS)
        for dataset, request in zip(("long_positive", "long_benign"), pair, strict=True):
            text = "\n\n".join([*paragraphs[:place], request["text"], *paragraphs[place:]])
            yield _around(request, dataset, text=text)


def _pairs(
    short: list[DemoRow], split: Split, negative: Kind, count: int, rng: random.Random
) -> Iterator[tuple[DemoRow, DemoRow]]:
    """A positive and a negative request from one split, `count` times, with no request drawn twice."""

    def draw(kind: Kind) -> list[DemoRow]:
        return rng.sample([row for row in short if (row["split"], row["kind"]) == (split, kind)], count)

    return zip(draw("positive"), draw(negative), strict=True)


def _around(request: DemoRow, dataset: str, **content: Any) -> DemoRow:
    """A row built around a request, with its label, kind, group and split."""
    inherited = {key: value for key, value in request.items() if key != "text"}
    return {**inherited, "id": f"{dataset}-{request['id']}", "dataset": dataset, **content}


def _deal(groups: list[list[Item]], rng: random.Random) -> dict[Split, list[Item]]:
    """Give each whole group to the split furthest below its share."""
    dealt: dict[Split, list[Item]] = {split: [] for split in SHARES}
    # Largest first, so that the small groups can even out what the large ones leave.
    for group in sorted(rng.sample(groups, len(groups)), key=len, reverse=True):
        dealt[min(SHARES, key=lambda split: len(dealt[split]) / SHARES[split])].extend(group)
    return dealt


def _read(name: str) -> list[str]:
    text = (files("probeline.demo") / "text" / f"{name}.txt").read_text(encoding="utf-8")
    return text.strip().split("\n")
