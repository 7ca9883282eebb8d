"""A message's text with its formatting taken out, and the way back to its characters."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache, cached_property

Span = tuple[int, int]
LINK_TARGET = re.compile(r"(?<=\])\([^()\s]{1,2000}\)")
SENTENCE_END = re.compile(r"(?<![.!?…])[.!?…]++[\"'”’)\]*_]*+(?=\s|$)|[。！？]+[」』”）]*|\n(?![ \t]*+[a-z])")
"""A line break before a small letter only wraps a sentence."""
UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af]")
MOST_PUNCTUATION = 8


@cache
def _folded(character: str) -> str:
    """Letters, digits, accents, emoji and signs such as $ and +, without case or typographic variants."""
    return "".join(
        each
        for each in unicodedata.normalize("NFKD", character).casefold()
        if unicodedata.category(each).startswith(("L", "N", "M", "So", "Sc", "Sm")) and each not in "~|>\ufe0e\ufe0f"
    )


class Text:
    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _parts(self) -> list[str]:
        return list(map(_folded, LINK_TARGET.sub(lambda target: " " * len(target[0]), self.text)))

    @cached_property
    def bare(self) -> str:
        """The text without whitespace, punctuation, case and Markdown."""
        return "".join(self._parts)

    @cached_property
    def origin(self) -> list[int]:
        """Where each character of `bare` stands in the text."""
        return [at for at, part in enumerate(self._parts) for _ in part]

    def is_edge(self, at: int) -> bool:
        """Whether a span may begin or end here without cutting a word."""
        pair = self.text[max(0, at - 1) : at + 1]
        return len(pair) < 2 or not pair.isalnum() or bool(UNSPACED.search(pair))

    def unbared(self, start: int, end: int) -> Span:
        return self.origin[start], self.origin[end - 1] + 1

    def exact(self, quote: str) -> list[Span]:
        return [span for span in _occurrences(self.text, quote) if all(map(self.is_edge, span))]

    def loose(self, bare: str) -> list[Span]:
        spans = (self.unbared(*span) for span in _occurrences(self.bare, bare))
        return [span for span in spans if all(map(self.is_edge, span))]

    def punctuated(self, span: Span) -> Span:
        """The span with the quotes, Markdown and full stop that cling to it and to nothing else."""
        start, end = span
        while start > max(0, span[0] - MOST_PUNCTUATION) and self._clings(start - 1):
            start -= 1
        while end < min(len(self.text), span[1] + MOST_PUNCTUATION) and self._clings(end):
            end += 1
        # Between two words, as in scripts without spaces, punctuation closes the first.
        return (span[0] if start and not self.text[start - 1].isspace() else start), end

    def _clings(self, at: int) -> bool:
        return not self._parts[at] and not self.text[at].isspace()

    @cached_property
    def _sentence_ends(self) -> list[int]:
        return [0, *(end.end() for end in SENTENCE_END.finditer(self.text)), len(self.text)]

    def sentence(self, span: Span) -> Span:
        """The span, widened to whole sentences."""
        ends = self._sentence_ends
        start, end = ends[bisect_right(ends, span[0]) - 1], ends[bisect_left(ends, span[1])]
        while start < span[0] and self.text[start].isspace():
            start += 1
        while end > span[1] and self.text[end - 1].isspace():
            end -= 1
        return start, end


def _occurrences(text: str, part: str) -> Iterator[Span]:
    at = text.find(part) if part else -1
    while at >= 0:
        yield at, at + len(part)
        at = text.find(part, at + len(part))
