import numpy as np
import pytest
from scipy import stats

from probeline.metrics import group_intervals


@pytest.mark.parametrize("copies", [1, 5])
@pytest.mark.parametrize("mistakes", [0, 5, 100])
def test_one_set_gets_the_clopper_pearson_interval_of_its_groups(mistakes, copies):
    groups = np.repeat(np.arange(100), copies)
    costs = np.full(len(groups), 1 / len(groups))
    (interval,) = group_intervals((groups < mistakes)[:, None], costs, 0 * groups, groups)
    assert interval == pytest.approx(tuple(stats.binomtest(mistakes, 100).proportion_ci()), abs=0.004)


@pytest.mark.parametrize("rates", [(0.003, 0.05, 0.2), (0.1, 0.3, 0.5)])
def test_a_weighted_error_is_covered_when_rows_err_in_groups(rates):
    rng = np.random.default_rng(0)
    strata, groups, shares = np.repeat([0, 1, 2], 200), np.arange(600) // 4, np.array([50, 2, 5]) / 57
    mean = np.repeat(rates, 50)[:, None]
    losses = rng.random((600, 500)) < rng.beta(mean, 1 - mean, (150, 500))[groups]
    intervals = group_intervals(losses, shares[strata] / 200, strata, groups)
    assert np.mean([low <= shares @ rates <= high for low, high in intervals]) > 0.94


def test_pairing_finds_a_gap_that_separate_intervals_hide():
    rows = np.arange(400)
    wrong = np.stack([rows < 100, rows < 115], axis=1).astype(float)
    layout = np.full(400, 1 / 400), 0 * rows, rows
    first, second = group_intervals(wrong, *layout)
    gap, same = group_intervals(wrong[:, :1] - wrong[:, ::-1], *layout, lowest=-1)
    assert first.high > second.low
    assert gap.high < 0
    assert same.low < 0 < same.high


def test_a_set_without_weight_is_ignored():
    (interval,) = group_intervals([[0], [0], [1]], [0.5, 0.5, 0], [0, 0, 1], [0, 1, 2])
    assert interval.low == 0 < interval.high < 1
