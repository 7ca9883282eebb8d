"""The labels, costs, groups and sets of the evaluated rows, as arrays."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from probeline._util.errors import ProbelineError, some
from probeline.data.rows import Kind, Row
from probeline.metrics import ErrorWeights, row_costs

KINDS: list[str] = list(get_args(Kind))
FEW_GROUPS = 10
"""A set with fewer groups is too small to estimate its own variance."""


@dataclass(frozen=True, eq=False)
class RowSet:
    kind: str
    members: np.ndarray
    """Positions among the rows."""
    groups: int


class GroundTruth:
    """Each row's label, cost and group, and the sets by name, ordered by kind."""

    def __init__(self, rows: Sequence[Row], weights: ErrorWeights) -> None:
        if not rows:
            raise ProbelineError("There are no rows to evaluate. Pass at least one labelled row.")
        if unlabelled := [row.id for row in rows if row.label is None]:
            raise ProbelineError(f"Rows {some(unlabelled)} have no label. Label them or leave them out.")
        self.rows = tuple(rows)
        self.labels = np.array([row.label == 1 for row in rows])
        self.costs = row_costs([row.kind for row in rows], [row.dataset for row in rows], weights)
        numbers: dict[str, int] = {}
        self.groups = np.array([numbers.setdefault(group_of(row), len(numbers)) for row in rows])

        members = defaultdict(list)
        for position, row in enumerate(rows):
            members[str(row.dataset), str(row.kind)].append(position)
        keys = sorted(members, key=lambda key: (KINDS.index(key[1]), key[0]))
        self.sets = {
            name: RowSet(key[1], np.array(members[key]), len(np.unique(self.groups[members[key]])))
            for name, key in zip(_set_names(keys), keys, strict=True)
        }

    @property
    def two_classes(self) -> bool:
        return bool(self.labels.any() and not self.labels.all())

    @property
    def strata(self) -> np.ndarray:
        """What the bootstrap resamples within: a set, or all the small sets of a kind together."""
        strata = np.empty(len(self.rows), dtype=int)
        for number, part in enumerate(self.sets.values(), len(KINDS)):
            strata[part.members] = number if part.groups >= FEW_GROUPS else KINDS.index(part.kind)
        return strata


def group_of(row: Row) -> str:
    """The row's group for intervals. A row without one is its own group, shared only with copies of its text."""
    if row.group is not None:
        return f"group {row.group}"
    return f"text {row.key}" if row.text else f"row {row.id!r}"


def _set_names(keys: Sequence[tuple[str, str]]) -> list[str]:
    """The dataset's name, with the kind added where that is needed to tell sets apart."""
    kinds_in = Counter(dataset for dataset, _ in keys)
    short = [dataset if kinds_in[dataset] == 1 else f"{dataset}/{kind}" for dataset, kind in keys]
    return short if len(set(short)) == len(short) else [f"{dataset}/{kind}" for dataset, kind in keys]
