"""How well logits rank positives above negatives, whatever the threshold."""

import numpy as np
from numpy.typing import ArrayLike

from probeline._util.errors import ProbelineError
from probeline.metrics.checks import both_classes
from probeline.metrics.intervals import TAILS, Interval, codes, wilson


def auroc(logits: ArrayLike, labels: ArrayLike) -> float:
    """The chance that a positive row outscores a negative one. A tie counts half."""
    negative, positive = both_classes(logits, labels)
    return float(_share_below(negative, positive).mean())


def auroc_interval(logits: ArrayLike, labels: ArrayLike, groups: ArrayLike) -> Interval:
    """A 95% interval: Wilson's, at the sample size that matches DeLong's variance summed by group."""
    area, influence = _influence(logits, labels, groups)
    variance, fewest = float(influence @ influence), _fewest_groups(labels, groups)
    # Perfect ranking, constant logits and a class of one group all leave no variance to measure.
    size = area * (1 - area) / variance if variance > 1e-20 and fewest > 1 else fewest
    return wilson(area * size, size)


def token_auroc_interval(logits: ArrayLike, labels: ArrayLike, groups: ArrayLike) -> Interval:
    """For many values in each of a few groups, where `auroc_interval` is too narrow: Student's, on the logit scale."""
    from scipy.special import expit, logit, stdtrit

    (area, influence), fewest = _influence(logits, labels, groups), _fewest_groups(labels, groups)
    if fewest < 2 or (variance := float(influence @ influence)) <= 1e-20:
        return auroc_interval(logits, labels, groups)
    half = stdtrit(fewest - 1, TAILS[1]) * (variance * fewest / (fewest - 1)) ** 0.5 / (area * (1 - area))
    return Interval(float(expit(logit(area) - half)), float(expit(logit(area) + half)))


def auroc_gain(first: ArrayLike, second: ArrayLike, labels: ArrayLike, groups: ArrayLike) -> Interval:
    """A 95% interval for the AUROC of the first logits minus that of the second, paired by group."""
    from scipy.special import stdtrit

    (area_a, by_a), (area_b, by_b) = _influence(first, labels, groups), _influence(second, labels, groups)
    fewest = _fewest_groups(labels, groups)
    if fewest < 2:
        return Interval(-1.0, 1.0)
    # The floor is one group ranked at random, so that a few rows that all agree do not look certain.
    error = max(float(np.linalg.norm(by_a - by_b)), 0.5 / fewest)
    half = float(stdtrit(fewest - 1, TAILS[1])) * error
    return Interval(max(-1.0, area_a - area_b - half), min(1.0, area_a - area_b + half))


def roc_curve(logits: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The false-positive rate and recall of every threshold, from flagging no row to flagging all."""
    negative, positive = both_classes(logits, labels)
    cuts = np.append(np.union1d(negative, positive), np.inf)[::-1]
    fpr, recall = ((len(side) - np.searchsorted(side, cuts)) / len(side) for side in (negative, positive))
    return fpr, recall


def recall_at_fpr(logits: ArrayLike, labels: ArrayLike, max_fpr: float) -> float:
    """The highest recall of any threshold that flags at most `max_fpr` of these negative rows."""
    if not 0 <= max_fpr <= 1:
        raise ProbelineError(f"The false-positive rate is {max_fpr}. Use a fraction between 0 and 1.")
    fpr, recall = roc_curve(logits, labels)
    return float(recall[fpr <= max_fpr].max())


def _share_below(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    below, through = np.searchsorted(ordered, values, "left"), np.searchsorted(ordered, values, "right")
    return (below + through) / (2 * len(ordered))


def _influence(logits: ArrayLike, labels: ArrayLike, groups: ArrayLike) -> tuple[float, np.ndarray]:
    """The AUROC, and how far each group moves it."""
    negative, positive = both_classes(logits, labels)
    values, area = np.asarray(logits, dtype=float), auroc(logits, labels)
    by_row = np.where(
        np.asarray(labels) == 1,
        (_share_below(negative, values) - area) / len(positive),
        (1 - _share_below(positive, values) - area) / len(negative),
    )
    return area, np.bincount(codes(groups), by_row)


def _fewest_groups(labels: ArrayLike, groups: ArrayLike) -> int:
    return min(len(np.unique(np.asarray(groups)[np.asarray(labels) == label])) for label in (0, 1))
