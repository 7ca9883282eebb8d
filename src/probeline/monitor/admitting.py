"""Whether a conversation can be answered under watch, in any engine."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probeline._util.errors import ProbelineError
from probeline.activations.tokens import ID, Tokeniser
from probeline.data import Row
from probeline.monitor.watch import Track, Watch


class Prompt(NamedTuple):
    ids: np.ndarray
    tracks: list[Track]
    """One for each watch."""
    room: int
    """How many tokens may follow."""


def admit(row: Row, tokenise: Tokeniser, watches: Sequence[Watch], context: int | None) -> Prompt:
    limits = [context, *(watch.source.window for watch in watches if watch.reads_response)]
    [tokens] = tokenise([row])
    length, most = len(tokens.table), min(filter(None, limits), default=2**31)
    try:
        if row.messages[-1].role == "assistant":
            raise ProbelineError("it ends in the assistant's turn. End it with a turn to answer")
        if length >= most:
            raise ProbelineError(f"it has {length:,} tokens, and {most:,} fit with the reply. Shorten it")
        return Prompt(tokens.table[:, ID], [watch.start(tokens) for watch in watches], most - length)
    except ProbelineError as error:
        raise ProbelineError(f"Row {row.id}: {error}.") from error
