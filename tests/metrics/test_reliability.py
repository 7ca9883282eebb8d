import pytest

from probeline.metrics import calibration


def test_figures_match_a_count_by_hand():
    result = calibration([-1e4, 0, 0, 1e4], [0, 1, 1, 0])
    assert [(part.rows, part.positive_rate) for part in result.bins] == [(1, 0), (2, 1), (1, 0)]
    assert result.ece == pytest.approx((2 * 0.5 + 1) / 4)
    assert result.brier == pytest.approx((2 * 0.25 + 1) / 4)
