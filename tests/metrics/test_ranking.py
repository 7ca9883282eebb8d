import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from probeline._util.errors import ProbelineError
from probeline.metrics import auroc, auroc_gain, auroc_interval, recall_at_fpr

LABELS = np.arange(200) % 2
GROUPS = np.arange(200) // 10 * 2 + LABELS


def grouped_logits(rng):
    """Unit variance, half of it shared within a group; the classes are 1.5 apart."""
    return 1.5 * LABELS + (rng.normal(size=40)[GROUPS] + rng.normal(size=200)) / 2**0.5


def test_auroc_matches_scikit_learn_with_ties():
    logits = grouped_logits(np.random.default_rng(0)).round()
    assert auroc(logits, LABELS) == pytest.approx(roc_auc_score(LABELS, logits))


def test_recall_never_splits_a_tie():
    logits, labels = [3, 2, 2, 1], [1, 1, 0, 0]
    assert [recall_at_fpr(logits, labels, fpr) for fpr in (0, 0.49, 0.5)] == [0.5, 0.5, 1]


def test_one_class_is_refused():
    with pytest.raises(ProbelineError, match="one class"):
        auroc([1, 2], [1, 1])


def test_the_interval_covers_the_true_auroc():
    rng, true = np.random.default_rng(0), stats.norm.cdf(1.5 / 2**0.5)
    intervals = [auroc_interval(grouped_logits(rng), LABELS, GROUPS) for _ in range(600)]
    assert 0.92 < np.mean([low <= true <= high for low, high in intervals]) < 0.98


def test_a_perfect_ranking_is_not_certain():
    low, high = auroc_interval(LABELS, LABELS, GROUPS)
    assert 0.8 < low < high == 1


def test_a_gain_is_found_only_where_there_is_one():
    rng = np.random.default_rng(0)
    gains = [auroc_gain(grouped_logits(rng), grouped_logits(rng), LABELS, GROUPS) for _ in range(300)]
    assert 0.92 < np.mean([low <= 0 <= high for low, high in gains]) < 0.99
    assert auroc_gain(grouped_logits(rng), rng.normal(size=200), LABELS, GROUPS).low > 0
