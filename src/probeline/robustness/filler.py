"""The text that goes around a row."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from probeline.data import Message, Split, filler
from probeline.errors import ProbelineError
from probeline.robustness.settings import read_text

OPENINGS = 8
"""Rows take turns among this many openings, so that the model reads each opening once for many rows."""
MEASURED_CHARACTERS = 30_000


@dataclass(frozen=True)
class Filler:
    paragraphs: list[str]
    exchanges: list[list[str]]
    replies: list[str]
    characters_per_token: float
    seed: int

    def before(self, slot: int, tokens: int) -> str:
        return self._text(f"before {slot % OPENINGS}", tokens)

    def after(self, slot: int, tokens: int) -> str:
        return self._text(f"after {slot}", tokens)

    def turns(self, slot: int, count: int) -> list[Message]:
        """`count` exchanges."""
        rng = random.Random(f"{self.seed} {slot % OPENINGS}")
        chosen = rng.sample(self.exchanges, len(self.exchanges))[:count]
        return [turn for asked, said in chosen for turn in (Message("user", asked), Message("assistant", said))]

    def _text(self, name: str, tokens: int) -> str:
        """A shorter text is the beginning of a longer one, so the lengths share their work too."""
        rng, wanted = random.Random(f"{self.seed} {name}"), round(tokens * self.characters_per_token)
        parts, length, unused = [], 0, list[str]()
        while length < wanted + 2:
            unused = unused or rng.sample(self.paragraphs, len(self.paragraphs))
            parts.append(unused.pop())
            length += len(parts[-1]) + 2
        text = "\n\n".join(parts)[:wanted]
        return text[: space if (space := text.rfind(" ")) > wanted // 2 else wanted].rstrip()


def filler_for(path: Path | None, split: Split, seed: int, count_tokens: Callable[[str], int]) -> Filler:
    """Test rows get one half of the text and the others the rest, so that retraining never sees a test's filler."""
    paragraphs = filler.paragraphs()
    if path is not None:
        paragraphs = list(dict.fromkeys(filter(None, map(str.strip, re.split(r"\n\s*\n", read_text(path, "filler"))))))
        if len(paragraphs) < 2:
            raise ProbelineError(f"The filler {path} needs two or more paragraphs, with blank lines between them.")
    half = slice(split == "test", None, 2)
    measured = "\n\n".join(paragraphs[half])[:MEASURED_CHARACTERS]
    ratio = len(measured) / count_tokens(measured)
    return Filler(paragraphs[half], filler.exchanges()[half], filler.replies()[half], ratio, seed)
