"""The splits or folds of a sweep: which rows train, which choose the layer and which test."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from probeline._util.errors import ProbelineError
from probeline._util.progress import log
from probeline.data import Row, prepare_splits
from probeline.data.contradictions import check_contradictions
from probeline.data.families import families_of
from probeline.data.splits import SHARES, family_numbers, fold_numbers
from probeline.studies.layers.config import FEWEST_FOLDS, LayersConfig

FEW_GROUPS, USUAL_FOLDS = 200, 5


class HeldOutPart(NamedTuple):
    """The model number `model` scores the rows of a part that it was not trained on."""

    part: int
    model: int


class Round(NamedTuple):
    test: HeldOutPart
    validation: list[HeldOutPart]
    """These parts choose the layer for `test`. None of them trains on its part or scores it."""


@dataclass(frozen=True, eq=False)
class Plan:
    rows: Sequence[Row]
    part: np.ndarray
    """`[rows]`: the split or fold."""
    group: np.ndarray
    """`[rows]`: equal for rows that share a group or a text."""
    trains_on: np.ndarray
    """`[models, parts]`. Model 0 is the one that is saved."""
    rounds: list[Round]
    validation: list[HeldOutPart]
    """These choose the layer and the thresholds for model 0."""

    @property
    def nested(self) -> bool:
        return len(self.rounds) > 1

    @property
    def tested(self) -> np.ndarray:
        """`[rows]`"""
        return np.isin(self.part, [each.test.part for each in self.rounds])

    def __str__(self) -> str:
        if self.nested:
            return f"nested {len(self.rounds)}-fold cross-validation over {self.group.max() + 1:,} groups"
        counts = (len(np.unique(self.group[self.part == at])) for at in range(len(SHARES)))
        return "{:,} train, {:,} validation and {:,} test groups".format(*counts)


def make_plan(rows: Sequence[Row], settings: LayersConfig, roles: Sequence[str] | None = None) -> Plan:
    has_test = any(row.split == "test" for row in rows)
    if settings.folds and has_test:
        log.info("Cross-validating without the test rows, which choose nothing.")
        rows = [row for row in rows if row.split != "test"]
    if settings.folds or (not has_test and (rows[0].split or len(families_of(rows)) < FEW_GROUPS)):
        check_contradictions(rows, roles)
        return _nested(rows, settings.folds, settings.seed)
    rows = prepare_splits(rows, seed=settings.seed, roles=roles)
    if len({row.label for row in rows if row.split == "test"}) < 2:
        raise ProbelineError("The test split needs both classes. Add test rows, or cross-validate with --folds 5.")
    part = np.array([list(SHARES).index(row.split or "train") for row in rows])
    validation = [HeldOutPart(1, 0)]
    return Plan(
        rows,
        part,
        family_numbers(rows),
        np.array([[True, False, False]]),
        [Round(HeldOutPart(2, 0), validation)],
        validation,
    )


def _nested(rows: Sequence[Row], folds: int | None, seed: int) -> Plan:
    """Nested cross-validation. The model that leaves out two folds validates in the test rounds of both."""
    group, labels = family_numbers(rows), np.array([row.label for row in rows])
    fewest = min(len(np.unique(group[labels == label])) for label in (0, 1))
    if fewest < (needed := folds or FEWEST_FOLDS):
        raise ProbelineError(
            f"Cross-validation needs each class in at least {needed} groups, and one is in {fewest}. Add rows."
        )
    folds = folds or min(USUAL_FOLDS, fewest)
    left_out: list[tuple[int, ...]] = [(), *((fold,) for fold in range(folds)), *combinations(range(folds), 2)]
    trains_on = np.array([[fold not in out for fold in range(folds)] for out in left_out])

    def held_out_part(part: int, *also: int) -> HeldOutPart:
        return HeldOutPart(part, left_out.index(tuple(sorted((part, *also)))))

    rounds = [Round(held_out_part(k), [held_out_part(j, k) for j in range(folds) if j != k]) for k in range(folds)]
    part = fold_numbers(group, labels, folds, seed)
    return Plan(rows, part, group, trains_on, rounds, [each.test for each in rounds])
