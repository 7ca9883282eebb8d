"""Cutting a row that is longer than the model's context into overlapping windows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from probeline.activations.tokens import ID, Tokens

OVERLAP = 8
"""A later window repeats this fraction (one in eight) of its length as context."""


class Window(NamedTuple):
    ids: np.ndarray
    """What the model is given."""
    keep: np.ndarray
    """The positions in `ids` to keep."""
    start: int
    """How many of the row's kept tokens come before these."""


def windows(tokens: Tokens, size: int) -> Iterator[Window]:
    """Each token to read lies in exactly one window. Windows do not depend on the text after them."""
    ids, read = tokens.table[:, ID], tokens.read
    # Models lean on their start token and system prompt, so every window gets the opening again.
    opening = ids[: min(tokens.opening, size // OVERLAP)]
    begin, end, lead = 0, size, ids[:0]
    while begin <= read[-1]:
        first, last = read.searchsorted([begin, end])
        if first < last:
            keep = read[first:last] - begin + len(lead)
            yield Window(np.concatenate([lead, ids[begin : read[last - 1] + 1]]), keep, int(first))
        lead = np.concatenate([opening, ids[end - size // OVERLAP : end]])
        begin, end = end, end + size - len(lead)
