"""Every probe's scores on every token of a store."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from probeline._util.errors import naming
from probeline._util.progress import progress
from probeline.activations.store.store import Store
from probeline.activations.tokens import in_roles
from probeline.data import Row
from probeline.probe.probe import Probe
from probeline.probe.scoring import Trace, trace_row

MOST_WINDOWS = 5
NO_TRACE = Trace(np.empty(0), np.empty(0), np.empty(0, int))


@dataclass(frozen=True)
class Traced:
    row: Row
    table: np.ndarray
    """`[tokens, 5]`, as from `Store.tokens`."""
    traces: Sequence[Trace]
    """One for each probe, over the tokens that it reads. It is empty if the row has no text from its roles."""
    places: Sequence[np.ndarray]
    """For each probe, the positions in `table` of those tokens."""
    labels: Sequence[int | None]
    """For each probe, the row's label for its concept."""

    @property
    def logits(self) -> list[float | None]:
        return [float(trace.running[-1]) if len(trace.running) else None for trace in self.traces]


class PeakWindow(NamedTuple):
    """Tokens `first` to `last`, in or beside which `heads` heads peak."""

    first: int
    last: int
    heads: int


def traced_rows(
    probes: Sequence[Probe], store: Store, labels: Sequence[Sequence[int | None]], device: torch.device
) -> list[Traced]:
    """`labels` has a line for each of the store's rows, with a label for each probe."""
    readers = [(probe.parts(device), store.as_read_by(probe.record.source)) for probe in probes]
    found = []
    with progress("Scoring tokens", len(store)) as advance:
        for index, row in enumerate(store.rows):
            table = store.tokens(index)
            places = [
                np.flatnonzero(in_roles(table, roles)) if (roles := view.source.roles) else np.arange(len(table))
                for _, view in readers
            ]
            with naming(f"Row {row.id}"):
                traces = [
                    trace_row(*parts, view.read(index)) if len(own) else NO_TRACE
                    for (parts, view), own in zip(readers, places, strict=True)
                ]
            found.append(Traced(row, table, traces, places, labels[index]))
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
