import numpy as np
import pytest
from scipy import stats

from probeline.metrics import Interval, cascade_interval, group_intervals, judge_interval, rate_interval, wilson


@pytest.mark.parametrize(("count", "total"), [(0, 20), (3, 200), (7, 7)])
def test_independent_rows_get_wilsons_interval(count, total):
    expected = tuple(stats.binomtest(count, total).proportion_ci(method="wilson"))
    assert wilson(count, total) == pytest.approx(expected)
    assert rate_interval(np.arange(total) < count, np.arange(total)) == pytest.approx(expected)


@pytest.mark.parametrize("count", [0, 4])
def test_groups_that_err_as_one_count_once(count):
    groups = np.repeat(np.arange(30), 10)
    assert rate_interval(groups < count, groups) == pytest.approx(wilson(count, 30))


def test_a_few_lone_mistakes_do_not_collapse_the_interval():
    rows = np.arange(300)
    highs = [rate_interval((rows % 6 == 0) & (rows < 6 * count), rows // 6).high for count in range(20)]
    # Lone mistakes are some evidence against clustering, so a slight dip is right.
    assert min(highs) > 0.9 * highs[0]


@pytest.mark.parametrize("rate", [0.03, 0.1])
def test_the_rate_is_covered_when_groups_differ(rate):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), 10)
    wrong = rng.random((1000, 400)) < rng.beta(3 * rate, 3 - 3 * rate, (1000, 40))[:, groups]
    intervals = [rate_interval(sample, groups) for sample in wrong]
    assert 0.93 < np.mean([low <= rate <= high for low, high in intervals]) < 0.995


def test_judge_interval():
    half = 1.96 * (0.75**2 * 0.1 * 0.9 / 100 + 0.25**2 * 0.5 * 0.5 / 25) ** 0.5
    assert judge_interval([0.1, 0.5], [100, 25], [3, 1]) == pytest.approx((0.2 - half, 0.2 + half), abs=1e-5)
    assert judge_interval([0.01], [100], [1]).low == 0


def test_cascade_interval_blends_each_side():
    probe, judge = (0.2, Interval(0.14, 0.3)), (0.1, Interval(0.02, 0.34))
    assert cascade_interval(0.1, 0.5, probe, judge) == pytest.approx((0.05, 0.23))
    assert cascade_interval(0.2, 0, probe, judge) == pytest.approx(probe[1])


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
