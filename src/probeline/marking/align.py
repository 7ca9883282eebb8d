"""Finding a quoted sentence in the text that it was taken from."""

import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from probeline.errors import require
from probeline.marking.text import SENTENCE_END, Span, Text

How = Literal["exact", "reformatted", "shortened", "fuzzy"]
ELLIPSIS = re.compile(r"\[(?:\.{3}|…)\]|\.(?: ?\.){2,}|…+")
FUZZY_LENGTHS = range(12, 2001)
"""In letters and digits. Anything resembles a shorter quote, and a longer one is no sentence."""
SHORTEST_PART = 3


class Found(NamedTuple):
    how: How
    spans: list[tuple[int, int, int]]
    """Message, start and end. A sentence that is repeated is found wherever it stands."""
    similarity: float = 100


def find(quote: str, texts: Mapping[int, Text], similarity: float = 85) -> Found | None:
    """Place a quote in one of the messages, by the strictest method that finds it."""
    bare = Text(quote).bare
    parts = [part for each in ELLIPSIS.split(quote) if (part := Text(each).bare)]
    methods: dict[How, Callable[[Text], list[Span]]] = {
        "exact": lambda text: text.exact(quote.strip()),
        "reformatted": lambda text: [text.punctuated(span) for span in text.loose(bare)],
        "shortened": lambda text: _shortened(text, parts),
    }
    for how, method in methods.items():
        if spans := [(message, *span) for message, text in texts.items() for span in method(text)]:
            return Found(how, spans)
    if len(bare) not in FUZZY_LENGTHS or similarity == 100:
        return None
    score, nearest = max((_nearest(text, bare, similarity) for text in texts.values()), default=(0, ""))
    spans = [(message, *text.punctuated(span)) for message, text in texts.items() for span in text.loose(nearest)]
    return Found("fuzzy", spans, score) if spans and score >= similarity else None


def _shortened(text: Text, parts: list[str]) -> list[Span]:
    """The tightest run of the parts in order. What was left out is marked too, unless a sentence ends in it."""
    if len(parts) < 2 or min(map(len, parts)) < SHORTEST_PART:
        return []
    first, *later = (text.loose(part) for part in parts)
    chains = [[span] for span in first]
    for spans in later:
        chains = [[*chain, spans[at]] for chain in chains if (at := bisect_left(spans, (chain[-1][1], 0))) < len(spans)]
    if not chains:
        return []
    joined, *rest = min(chains, key=lambda chain: chain[-1][1] - chain[0][0])
    found = []
    for span in rest:
        if SENTENCE_END.search(text.text, joined[1], span[0]):
            found.append(joined)
            joined = span
        joined = joined[0], span[1]
    return [text.punctuated(span) for span in (*found, joined)]


def _nearest(text: Text, bare: str, similarity: float) -> tuple[float, str]:
    """The run of whole words that is most like `bare`, and how like."""
    fuzz = require("rapidfuzz.fuzz", "llm")
    # This window has the quote's length, so it scores lower than the run that it overlaps.
    window = fuzz.partial_ratio_alignment(bare, text.bare, score_cutoff=similarity - 15)
    if window is None or not text.bare:
        return 0, ""
    slack, size = 8 + len(bare) // 4, len(text.bare)
    start, end = window.dest_start, window.dest_end
    starts = [at for at in range(max(0, start - slack), min(size, start + slack)) if text.is_edge(text.origin[at])]
    ends = [
        at for at in range(max(1, end - slack), min(size, end + slack) + 1) if text.is_edge(text.origin[at - 1] + 1)
    ]
    if not starts or not ends:
        return 0, ""
    for _ in range(2):
        start = max(starts, key=lambda at: fuzz.ratio(bare, text.bare[at:end]))
        end = max(ends, key=lambda at: fuzz.ratio(bare, text.bare[start:at]))
    return fuzz.ratio(bare, text.bare[start:end]), text.bare[start:end]
