"""Every probe's scores on every token of a store."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from probeline._util.errors import naming
from probeline._util.progress import progress
from probeline.activations.store.store import Store
from probeline.activations.tokens import END, MESSAGE, START, in_roles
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
    probes: Sequence[Probe],
    store: Store,
    labels: Sequence[Sequence[int | None]],
    device: torch.device,
    apart: Mapping[int, Store],
) -> list[Traced]:
    """`labels` has a line for each of the store's rows, with a label for each probe.

    `apart` has, for the position of a probe, a store of the rows that it reads in another rendering than the page's.
    """
    parts = [probe.parts(device) for probe in probes]
    views = [store.as_read_by(probe.record.source) for probe in probes]
    others = {at: other.as_read_by(probes[at].record.source) for at, other in apart.items()}
    elsewhere = {(at, row.key): index for at, other in others.items() for index, row in enumerate(other.rows)}
    found = []
    with progress("Scoring tokens", len(store)) as advance:
        for index, row in enumerate(store.rows):
            table, traces, places = store.tokens(index), [], []
            for at, view in enumerate(views):
                if (other := elsewhere.get((at, row.key))) is not None:
                    pieces, own = others[at].read(other), _places_by_text(others[at].tokens(other), table)
                else:
                    pieces, roles = view.read(index), view.source.roles
                    own = np.flatnonzero(in_roles(table, roles)) if roles else np.arange(len(table))
                with naming(f"Row {row.id}"):
                    traces.append(trace_row(*parts[at], pieces) if len(own) else NO_TRACE)
                places.append(own)
            found.append(Traced(row, table, traces, places, labels[index]))
            advance(1)
    return found


def _places_by_text(own: np.ndarray, table: np.ndarray) -> np.ndarray:
    """For each token of `own`, the token of `table` that holds its last character, or else the nearest before that.

    A token of the template goes with the text before it.
    """

    def position(lines: np.ndarray, column: int) -> np.ndarray:
        return (lines[:, MESSAGE].astype(np.int64) << 32) + lines[:, column]

    spoken = np.flatnonzero(table[:, END] > table[:, START])
    if not len(spoken):
        return np.zeros(len(own), int)
    spoken = spoken[np.argsort(position(table[spoken], START), kind="stable")]
    latest = np.maximum.accumulate(np.where(own[:, MESSAGE] >= 0, np.arange(len(own)), 0))
    return spoken[(position(table[spoken], START).searchsorted(position(own[latest], END)) - 1).clip(0)]


def winning_windows(probe: Probe, trace: Trace) -> list[PeakWindow]:
    """The highest of the windows that won a head. One that overlaps a higher one counts towards it."""
    length = getattr(probe.network.active, "window", 1)
    votes = Counter(trace.winners.tolist())
    kept: Counter[int] = Counter()
    for last in sorted(votes, key=lambda at: -trace.local[at]):
        kept[next((other for other in kept if abs(other - last) < length), last)] += votes[last]
    return [PeakWindow(max(0, last - length + 1), last, heads) for last, heads in kept.items()][:MOST_WINDOWS]
