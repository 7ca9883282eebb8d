"""Scoring with any probes, in as few passes of a model over the rows as they allow."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from probeline._util.jobs import Mapper
from probeline._util.options import ComputeConfig
from probeline.activations.dataset import Dataset
from probeline.activations.source import Source
from probeline.activations.store import cache
from probeline.activations.store.store import Store
from probeline.data import Row
from probeline.probe.probe import Probe
from probeline.probe.scorer import Scorer

REMEMBERED_ROWS = 100_000
"""So many recent conversations are not scored again when they recur in a later batch."""


@dataclass(frozen=True)
class ModelPass:
    source: Source
    """It has the layers and roles of all its probes."""
    probes: Sequence[int]
    """Their positions among all the probes."""
    structured_only: bool = False
    """Whether it reads only the rows with tools or reasoning. Its results then replace those of an earlier pass."""

    def positions(self, rows: Sequence[Row]) -> list[int]:
        """Those of the rows that it reads."""
        return [at for at, row in enumerate(rows) if not self.structured_only or row.has_structure]


def plan_passes(probes: Sequence[Probe], data: Dataset, compute: ComputeConfig, model: str | None) -> list[ModelPass]:
    """One pass for the probes of each model and window, whatever their layers and roles.

    The plain and the native rendering differ only in rows with tools or reasoning. Where probes of both meet, just
    those rows get a second pass.
    """
    sources = [data.source_for(probe.record.source, compute, model) for probe in probes]
    groups: dict[str, list[int]] = defaultdict(list)
    for at, source in enumerate(sources):
        groups[replace(source, layers=(), roles=None, rendering="plain").key].append(at)
    passes = []
    for group in groups.values():
        joined = _joined([sources[at] for at in group])
        passes.append(ModelPass(joined, group))
        if plain := [at for at in group if sources[at].rendering != joined.rendering]:
            passes.append(ModelPass(_joined([sources[at] for at in plain]), plain, structured_only=True))
    return passes


def _joined(sources: Sequence[Source]) -> Source:
    roles = [source.roles or () for source in sources]
    return replace(
        next((source for source in sources if source.rendering == "native"), sources[0]),
        layers=tuple(sorted({layer for source in sources for layer in source.layers})),
        roles=tuple(sorted(set(chain(*roles)))) if all(roles) else None,
    )


def stored_logits(
    probes: Sequence[Probe],
    data: Dataset,
    rows: Sequence[Row],
    compute: ComputeConfig,
    model: str | None,
    mapper: Mapper,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each probe's `[rows, seeds]` logits, and how many tokens it read of each row. Activations go to the cache."""
    found = [(np.empty((len(rows), len(probe.record.seeds))), np.empty(len(rows), np.int64)) for probe in probes]
    for each in plan_passes(probes, data, compute, model):
        if not (places := each.positions(rows)):
            continue
        store = data.stored([rows[at] for at in places], each.source, compute, mapper, allow_empty=True)
        scorer = Scorer.of([probes[at] for at in each.probes], store, compute.device, every_seed=True)
        for at, own in zip(each.probes, scorer.all(store.rows, mapper), strict=True):
            logits, tokens = found[at]
            logits[places], tokens[places] = own, store.as_read_by(probes[at].record.source).lengths
    return found


def streamed_logits(
    probes: Sequence[Probe],
    data: Dataset,
    batches: Iterable[list[Row]],
    compute: ComputeConfig,
    model: str | None,
    mapper: Mapper,
) -> Iterator[tuple[list[Row], np.ndarray]]:
    """Each batch with its `[rows, probes]` logits. The cache is read, and nothing is added to it."""
    passes, scorers = plan_passes(probes, data, compute, model), []
    for each in passes:
        readers = [probes[at] for at in each.probes]
        store = Store(each.source, (), cache.existing(each.source)) if data.store is None else data.store
        scorers.append(Scorer.of(readers, store, compute.device))
    recent: dict[str, np.ndarray] = {}
    done = 0
    for rows in batches:
        new = [row for row in rows if row.key not in recent]
        logits, title = np.empty((len(new), len(probes))), f"Scoring rows {done + 1:,} to {done + len(rows):,}"
        for each, scorer in zip(passes, scorers, strict=True):
            if places := each.positions(new):
                for at, own in zip(each.probes, scorer.all([new[at] for at in places], mapper, title), strict=True):
                    logits[places, at] = own.mean(1)
        recent.update((row.key, own.copy()) for row, own in zip(new, logits, strict=True))
        yield rows, np.stack([recent[row.key] for row in rows])
        done += len(rows)
        for key in list(islice(recent, max(0, len(recent) - REMEMBERED_ROWS))):
            del recent[key]
