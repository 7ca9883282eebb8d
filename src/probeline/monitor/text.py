"""A response's text, while its tokens arrive."""

from collections.abc import Sequence
from typing import Any

UNFINISHED = "\ufffd"


class Detokeniser:
    """Gives out only what is settled: no half of a character, and no part of a stop string."""

    def __init__(self, tokenizer: Any, stop: Sequence[str]) -> None:
        self._decode, self._stop = tokenizer.backend_tokenizer.decode, stop
        self._hold = max(map(len, stop), default=1) - 1
        self._context: list[int] = []
        self._fresh: list[int] = []
        self._held = ""
        self.stopped = False

    def add(self, tokens: Sequence[int], *, last: bool = False) -> str:
        if self.stopped:
            return ""
        self._fresh += tokens
        # A token's spelling can depend on the one before it, as with a leading space.
        piece = self._decode(self._context + self._fresh)[len(self._decode(self._context)) :]
        if last or (piece and not piece.endswith(UNFINISHED)):
            self._context, self._fresh, self._held = self._fresh, [], self._held + piece
        found = [at for each in self._stop if (at := self._held.find(each)) >= 0]
        self.stopped = bool(found)
        cut = min(found, default=max(0, len(self._held) - (0 if last else self._hold)))
        settled, self._held = self._held[:cut], self._held[cut:]
        return settled
