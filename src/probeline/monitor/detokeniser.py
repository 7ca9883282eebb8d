"""Turning a reply's tokens into text as they arrive."""

from collections.abc import Sequence
from functools import partial
from typing import Any

UNFINISHED = "\ufffd"


class Detokeniser:
    """Keeps back half a character, and what may begin a stop string. With `markup`, special tokens are spelled too."""

    def __init__(self, tokenizer: Any, stop: Sequence[str] = (), *, markup: bool = False) -> None:
        self._decode, self._stop = partial(tokenizer.backend_tokenizer.decode, skip_special_tokens=not markup), stop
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
