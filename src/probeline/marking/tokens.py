"""From characters to tokens."""

from collections.abc import Iterable

import numpy as np

from probeline.activations.tokens import END, MESSAGE, START
from probeline.data import Mark


def token_weights(marks: Iterable[Mark], table: np.ndarray) -> np.ndarray:
    """`[tokens]`: the weight of the heaviest mark that shares a character with each token, else 0.

    `table` is `Store.tokens(i)`.
    """
    weights = np.zeros(len(table), np.float32)
    content = np.flatnonzero(table[:, MESSAGE] >= 0)
    # A template may reorder messages. Within one, tokens ascend.
    content = content[np.argsort(table[content, MESSAGE], kind="stable")]
    message, start, end = table[content][:, [MESSAGE, START, END]].astype(np.int64).T
    # A space token that the tokenizer trimmed to no width stands for the character before it.
    starts = np.maximum.accumulate((message << 32) + np.minimum(start, end - 1))
    ends = np.maximum.accumulate((message << 32) + end)
    for mark in marks:
        base = mark.message << 32
        inside = content[ends.searchsorted(base + mark.start, "right") : starts.searchsorted(base + mark.end)]
        weights[inside] = np.maximum(weights[inside], mark.weight)
    return weights
