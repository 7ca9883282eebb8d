"""Every probe's scores on every token of a store."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from probeline._util.errors import ProbelineError
from probeline._util.progress import progress
from probeline.activations.store.store import Store
from probeline.data import Row
from probeline.probe.probe import Probe
from probeline.probe.scoring import Trace, trace_row

MOST_WINDOWS = 5


@dataclass(frozen=True)
class Traced:
    row: Row
    table: np.ndarray
    """`[tokens, 5]`, as from `Store.tokens`."""
    traces: Sequence[Trace]
    """One for each probe."""

    @property
    def logits(self) -> list[float]:
        return [float(trace.running[-1]) for trace in self.traces]


class PeakWindow(NamedTuple):
    """Tokens `first` to `last`, in or beside which `heads` heads peak."""

    first: int
    last: int
    heads: int


def traced_rows(probes: Sequence[Probe], store: Store, device: torch.device) -> list[Traced]:
    readers = [(probe.parts(device), store.select(layers=probe.record.source.layers)) for probe in probes]
    found = []
    with progress("Scoring tokens", len(store)) as advance:
        for index, row in enumerate(store.rows):
            try:
                traces = [trace_row(*parts, view.read(index)) for parts, view in readers]
            except ProbelineError as error:
                raise ProbelineError(f"Row {row.id}: {error}") from error
            found.append(Traced(row, store.tokens(index), traces))
            advance(1)
    return found


def winning_windows(probe: Probe, trace: Trace) -> list[PeakWindow]:
    """The highest of the windows that won a head. One that overlaps a higher one counts towards it."""
    length = getattr(probe.network.active, "window", 1)
    votes = Counter(trace.winners.tolist())
    kept: Counter[int] = Counter()
    for last in sorted(votes, key=lambda at: -trace.local[at]):
        kept[next((other for other in kept if abs(other - last) < length), last)] += votes[last]
    return [PeakWindow(max(0, last - length + 1), last, heads) for last, heads in kept.items()][:MOST_WINDOWS]
