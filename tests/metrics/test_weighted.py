import numpy as np
import pytest

from probeline._util.errors import ProbelineError
from probeline.metrics import ErrorWeights, row_costs, weighted_error


@pytest.mark.parametrize(
    ("benign", "hard", "missed", "weight", "expected"),
    [
        ([0.7, 1.23], [6.71, 11.48], [8.58, 3.03, 26.25, 2.41, 42.46], 5, 2.64),
        ([1.01, 13.55], [16.78, 75.41], [11.37, 1.73, 5.41, 2.95, 14.15], 5, 8.63),
        ([0.21, 0.37], [2.01, 1.64], [16.71, 9.96, 39.38, 7.67, 69.61], 1, 0.88),
    ],
)
def test_published_errors_are_reproduced_whatever_the_set_sizes(benign, hard, missed, weight, expected):
    kinds, datasets, wrong = [], [], []
    for kind, rates in {"benign": benign, "hard_negative": hard, "positive": missed}.items():
        for index, rate in enumerate(rates):
            size = 10_000 * (1 + index % 2)
            kinds += [kind] * size
            datasets += [index] * size
            wrong += list(np.arange(size) < round(size * rate / 100))
    labels = np.array(kinds) == "positive"
    costs = row_costs(kinds, datasets, ErrorWeights(positive=weight))
    assert 100 * weighted_error(labels ^ wrong, labels, costs) == pytest.approx(expected, abs=0.025)


def test_an_absent_kind_drops_out():
    costs = row_costs(["benign", "benign", "positive"], ["a"] * 3, ErrorWeights())
    assert costs == pytest.approx([25 / 55, 25 / 55, 5 / 55])


@pytest.mark.parametrize("weights", [{"benign": -1}, {"positive": np.nan}, {"benign": np.inf}, {"positive": 0}])
def test_unusable_weights_are_refused(weights):
    with pytest.raises(ProbelineError, match="weight"):
        ErrorWeights(**weights)


def test_unknown_kinds_and_weightless_rows_are_refused():
    with pytest.raises(ProbelineError, match="Unknown kind other"):
        row_costs(["other"], ["a"], ErrorWeights())
    with pytest.raises(ProbelineError, match="No row"):
        row_costs(["benign"], ["a"], ErrorWeights(benign=0))
