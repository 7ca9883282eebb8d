"""A live monitor alarms when the running logit first crosses its threshold, so that threshold is fitted to peaks."""

from collections.abc import Sequence

import numpy as np
import torch

from probeline.activations.store import Store
from probeline.activations.tokens import MESSAGE
from probeline.data import Row
from probeline.probe import Probe


def answered(rows: Sequence[Row], store: Store) -> list[Row]:
    """The rows that end in a response which the store holds."""
    if "assistant" not in (store.source.roles or ["assistant"]):
        return []
    return [row for row in rows if row.messages and row.messages[-1].role == "assistant"]


def peaks(probe: Probe, store: Store, device: torch.device) -> np.ndarray:
    """Each row's highest running logit from the end of its prompt on. Without a response, that is its logit."""
    found = np.empty(len(store))
    for at, row in enumerate(store.rows):
        running = probe.trace(store.read(at), device).running
        response = np.flatnonzero(store.tokens(at)[:, MESSAGE] == len(row.messages) - 1)
        watched = len(response) and row.messages[-1].role == "assistant"
        found[at] = running[max(0, response[0] - 1) : response[-1] + 1].max() if watched else running[-1]
    return found
