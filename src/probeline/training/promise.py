"""The promise of `max_fpr`: a bound on the share of negative traffic that is flagged, repeats included.

Two bounds are computed, and the higher threshold is used. The first counts every row, but takes the rows of one group
or conversation as fully dependent. The second counts one row of each family, so that copying rows adds no confidence.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from probeline import metrics
from probeline._util.errors import ProbelineError
from probeline.data import Row
from probeline.data.families import families_of, hash64, one_per_family

CONFIDENCE = 0.95


def promised_threshold(values: np.ndarray, negatives: Sequence[Row], max_fpr: float) -> float:
    """The threshold for one value of each of the `calibration_rows`."""
    sizes = _cluster_sizes(negatives)
    # If the rows near the threshold come from larger clusters than the rest, their size sets the variance.
    highest = np.argsort(-values)[: math.ceil(max_fpr * len(values))]
    design_effect = max(sizes.mean(), sizes[highest].mean())
    effective = max(int(len(values) / design_effect), metrics.rows_needed(max_fpr, CONFIDENCE))
    allowed = metrics.false_alarms_allowed(effective, max_fpr, CONFIDENCE) * len(negatives) // effective
    return max(
        metrics.threshold_allowing(values, allowed),
        metrics.threshold_for_fpr(values[one_per_family(negatives)], max_fpr, CONFIDENCE),
    )


def calibration_rows(rows: Sequence[Row], max_fpr: float) -> list[Row]:
    """The negative and unlabelled rows. Raises if they are too few to promise `max_fpr`."""
    negatives = [row for row in rows if not row.label]
    if (count := _independent_rows(negatives)) < (needed := metrics.rows_needed(max_fpr, CONFIDENCE)):
        worth = (
            f", which count as {count:,} independent ones: rows of one text, group or conversation count once, and "
            "a few large groups among small ones lower the count further"
        )
        raise ProbelineError(
            f"--max-fpr {max_fpr:g} with {CONFIDENCE:.0%} confidence needs {needed:,} negative calibration rows, "
            f"and there are {len(negatives):,}{worth if count < len(negatives) else ''}. "
            f"Add at least {needed - count:,} more, or allow a higher rate."
        )
    return negatives


def split_validation(validation: Sequence[Row], max_fpr: float) -> tuple[list[Row], list[Row]]:
    """Split validation rows, in whole families, into those that select a seed or layer and those that calibrate."""
    calibration_rows(validation, max_fpr)
    needed = metrics.rows_needed(max_fpr, CONFIDENCE)
    families = [family for family in families_of(validation) if not all(validation[at].label for at in family)]
    families.sort(key=lambda family: min(hash64(validation[at].key) for at in family))

    def negatives(count: int) -> list[Row]:
        return [validation[at] for family in families[:count] for at in family if not validation[at].label]

    # Three quarters of the families calibrate, or as many more as the promise needs.
    count = bisect_left(
        range(len(families)), True, len(families) * 3 // 4, key=lambda n: _independent_rows(negatives(n)) >= needed
    )
    taken = {at for family in families[:count] for at in family}
    selection = [row for at, row in enumerate(validation) if at not in taken]
    if len({row.label for row in selection}) < 2:
        raise ProbelineError(
            f"--max-fpr {max_fpr:g} takes {needed:,} negative validation rows, which leaves too few to choose "
            "a seed or layer. Add validation rows, or train one seed on one layer."
        )
    return selection, negatives(count)


def _independent_rows(rows: Sequence[Row]) -> int:
    """The number of families, or Kish's effective sample size if that is lower."""
    return min(len(families_of(rows)), int(len(rows) / _cluster_sizes(rows).mean())) if rows else 0


def _cluster_sizes(rows: Sequence[Row]) -> np.ndarray:
    """For each row, how many rows its group or conversation has. Their mean is Kish's design effect."""
    sizes = np.empty(len(rows))
    for cluster in families_of(rows, tie_repeats=False):
        sizes[cluster] = len(cluster)
    return sizes
