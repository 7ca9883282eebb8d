import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from probeline._util.errors import ProbelineError
from probeline.metrics import best_threshold, rows_needed, threshold_for_fpr, weighted_error

LOGITS = st.integers(-3, 3).map(float) | st.floats(-1e9, 1e9, width=32)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.tuples(LOGITS, st.booleans(), st.integers(1, 5)), min_size=1, max_size=25))
def test_best_threshold_matches_brute_force(rows):
    logits, labels, costs = map(np.array, zip(*rows, strict=True))
    costs = costs / costs.sum()
    threshold, error = best_threshold(logits, labels, costs)
    assert np.isfinite(threshold)
    assert error == pytest.approx(min(costs[(logits >= cut) != labels].sum() for cut in [*logits, np.inf]))
    assert error == weighted_error(logits.astype(np.float32) >= threshold, labels, costs)


def test_the_widest_of_equally_good_gaps_is_halved():
    assert best_threshold([0, 1, 2, 8], [0, 1, 0, 1], [0.25] * 4) == (5, 0.25)


def test_neighbouring_float32_logits_stay_apart():
    logits = np.array([1, np.nextafter(np.float32(1), np.float32(2))], dtype=np.float32)
    assert (logits >= best_threshold(logits, [0, 1], [0.5, 0.5])[0]).tolist() == [False, True]


@pytest.mark.parametrize(("logits", "labels"), [([0, np.nan], [0, 1]), ([0, 1], [-1, 1]), ([0, 1], [1]), ([], [])])
def test_bad_input_is_refused(logits, labels):
    with pytest.raises(ProbelineError):
        best_threshold(logits, labels, [0.5, 0.5])


@pytest.mark.parametrize("rows", [149, 1000])
def test_the_promise_holds_and_is_not_wasteful(rows):
    rng = np.random.default_rng(0)
    thresholds = [threshold_for_fpr(rng.normal(size=rows), 0.02) for _ in range(2000)]
    assert 0.935 < np.mean(stats.norm.sf(thresholds) <= 0.02) < 0.975


def test_the_promise_holds_with_ties():
    rng = np.random.default_rng(0)
    levels, chances = np.float32([0, 1, 2]), np.array([0.9, 0.079, 0.021])
    thresholds = [threshold_for_fpr(rng.choice(levels, 400, p=chances), 0.02) for _ in range(1000)]
    assert np.mean([chances[levels >= threshold].sum() <= 0.02 for threshold in thresholds]) > 0.95


def test_too_few_rows_say_how_many_are_needed():
    assert rows_needed(0.005) == 598
    assert 597 < threshold_for_fpr(np.arange(598), 0.005) < 597.001
    with pytest.raises(ProbelineError, match=r"needs 598 .* there are 597"):
        threshold_for_fpr(np.arange(597), 0.005)


@pytest.mark.parametrize("rate", [0, 1, 5, np.nan])
def test_a_rate_must_be_a_fraction(rate):
    with pytest.raises(ProbelineError, match="fraction"):
        rows_needed(rate)
