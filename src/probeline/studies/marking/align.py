"""Finding a quoted sentence in the text that it was taken from."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property
from typing import Literal, NamedTuple

from probeline._util.errors import require

CharacterRange = tuple[int, int]
LINK_TARGET = re.compile(r"(?<=\])\([^()\s]{1,2000}\)")
SENTENCE_END = re.compile(r"(?<![.!?…])[.!?…]++[\"'”’)\]*_]*+(?=\s|$)|[。！？]+[」』”）]*|\n(?![ \t]*+[a-z])")
"""A line break before a small letter only wraps a sentence."""
UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af]")
MOST_PUNCTUATION = 8
MatchMethod = Literal["exact", "reformatted", "shortened", "fuzzy"]
ELLIPSIS = re.compile(r"\[(?:\.{3}|…)\]|\.(?: ?\.){2,}|…+")
FUZZY_LENGTHS = range(12, 2001)
"""In letters and digits. Anything resembles a shorter quote, and a longer one is no sentence."""
SHORTEST_PART = 3


@cache
def _folded(character: str) -> str:
    """Letters, digits, accents, emoji and signs such as $ and +, without case or typographic variants."""
    return "".join(
        each
        for each in unicodedata.normalize("NFKD", character).casefold()
        if unicodedata.category(each).startswith(("L", "N", "M", "So", "Sc", "Sm")) and each not in "~|>\ufe0e\ufe0f"
    )


class NormalisedText:
    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _parts(self) -> list[str]:
        return list(map(_folded, LINK_TARGET.sub(lambda target: " " * len(target[0]), self.text)))

    @cached_property
    def normalised(self) -> str:
        """The text without whitespace, punctuation, case and Markdown."""
        return "".join(self._parts)

    @cached_property
    def origin(self) -> list[int]:
        """Where each character of `normalised` stands in the text."""
        return [at for at, part in enumerate(self._parts) for _ in part]

    def is_edge(self, at: int) -> bool:
        """Whether a span may begin or end here without cutting a word."""
        pair = self.text[max(0, at - 1) : at + 1]
        return len(pair) < 2 or not pair.isalnum() or bool(UNSPACED.search(pair))

    def original_span(self, start: int, end: int) -> CharacterRange:
        return self.origin[start], self.origin[end - 1] + 1

    def exact(self, quote: str) -> list[CharacterRange]:
        return [span for span in _occurrences(self.text, quote) if all(map(self.is_edge, span))]

    def loose(self, normalised: str) -> list[CharacterRange]:
        spans = (self.original_span(*span) for span in _occurrences(self.normalised, normalised))
        return [span for span in spans if all(map(self.is_edge, span))]

    def punctuated(self, span: CharacterRange) -> CharacterRange:
        """The span with the quotes, Markdown and full stop that touch it and no other word."""
        start, end = span
        while start > max(0, span[0] - MOST_PUNCTUATION) and self._is_punctuation(start - 1):
            start -= 1
        while end < min(len(self.text), span[1] + MOST_PUNCTUATION) and self._is_punctuation(end):
            end += 1
        # Between two words, as in scripts without spaces, punctuation closes the first.
        return (span[0] if start and not self.text[start - 1].isspace() else start), end

    def _is_punctuation(self, at: int) -> bool:
        return not self._parts[at] and not self.text[at].isspace()

    @cached_property
    def _sentence_ends(self) -> list[int]:
        return [0, *(end.end() for end in SENTENCE_END.finditer(self.text)), len(self.text)]

    def sentence(self, span: CharacterRange) -> CharacterRange:
        """The span, widened to whole sentences."""
        ends = self._sentence_ends
        start, end = ends[bisect_right(ends, span[0]) - 1], ends[bisect_left(ends, span[1])]
        while start < span[0] and self.text[start].isspace():
            start += 1
        while end > span[1] and self.text[end - 1].isspace():
            end -= 1
        return start, end


def _occurrences(text: str, part: str) -> Iterator[CharacterRange]:
    at = text.find(part) if part else -1
    while at >= 0:
        yield at, at + len(part)
        at = text.find(part, at + len(part))


class QuoteMatch(NamedTuple):
    how: MatchMethod
    spans: list[tuple[int, int, int]]
    """Message, start and end. A sentence that is repeated is found wherever it stands."""
    similarity: float = 100


def find_quote(quote: str, texts: Mapping[int, NormalisedText], similarity: float = 85) -> QuoteMatch | None:
    """Place a quote in one of the messages, by the strictest method that finds it."""
    normalised = NormalisedText(quote).normalised
    parts = [part for each in ELLIPSIS.split(quote) if (part := NormalisedText(each).normalised)]
    methods: dict[MatchMethod, Callable[[NormalisedText], list[CharacterRange]]] = {
        "exact": lambda text: text.exact(quote.strip()),
        "reformatted": lambda text: [text.punctuated(span) for span in text.loose(normalised)],
        "shortened": lambda text: _shortened(text, parts),
    }
    for how, method in methods.items():
        if spans := [(message, *span) for message, text in texts.items() for span in method(text)]:
            return QuoteMatch(how, spans)
    if len(normalised) not in FUZZY_LENGTHS or similarity == 100:
        return None
    score, nearest = max((_nearest(text, normalised, similarity) for text in texts.values()), default=(0, ""))
    spans = [(message, *text.punctuated(span)) for message, text in texts.items() for span in text.loose(nearest)]
    return QuoteMatch("fuzzy", spans, score) if spans and score >= similarity else None


def _shortened(text: NormalisedText, parts: list[str]) -> list[CharacterRange]:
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


def _nearest(text: NormalisedText, normalised: str, similarity: float) -> tuple[float, str]:
    """The run of whole words that is most like `normalised`, and how like."""
    fuzz = require("rapidfuzz.fuzz", "llm")
    # This window has the quote's length, so it scores lower than the run that it overlaps.
    window = fuzz.partial_ratio_alignment(normalised, text.normalised, score_cutoff=similarity - 15)
    if window is None or not text.normalised:
        return 0, ""
    slack, size = 8 + len(normalised) // 4, len(text.normalised)
    start, end = window.dest_start, window.dest_end
    starts = [at for at in range(max(0, start - slack), min(size, start + slack)) if text.is_edge(text.origin[at])]
    ends = [
        at for at in range(max(1, end - slack), min(size, end + slack) + 1) if text.is_edge(text.origin[at - 1] + 1)
    ]
    if not starts or not ends:
        return 0, ""
    for _ in range(2):
        start = max(starts, key=lambda at: fuzz.ratio(normalised, text.normalised[at:end]))
        end = max(ends, key=lambda at: fuzz.ratio(normalised, text.normalised[start:at]))
    return fuzz.ratio(normalised, text.normalised[start:end]), text.normalised[start:end]
