import numpy as np
import pytest
from scipy.stats import norm

import probeline
from probeline import ProbelineError
from probeline.data import Message, Row
from probeline.training.promise import calibration_rows, promised_threshold, split_validation
from probeline.training.thresholds import with_thresholds


def grouped(sizes, label=0):
    return [
        Row(f"{label}-{group}-{n}", (Message("user", f"{label}-{group}-{n}"),), label, group=f"{label}-{group}")
        for group, size in enumerate(sizes)
        for n in range(size)
    ]


def vectors(count, seed):
    labels = np.arange(count) % 2
    return np.random.default_rng(seed).normal(size=(count, 4)) + labels[:, None], labels


def flags(probe, data):
    return sum(each.flagged for each in probeline.score(probe, data))


def with_repeats_of_the_highest(probe):
    benign = np.random.default_rng(1).normal(size=(700, 4))
    highest = np.argmax([each.logit for each in probeline.score(probe, benign)])
    return np.concatenate([benign, benign[[highest] * 300]])


def test_calibrate_counts_repeats():
    probe = probeline.train(*vectors(200, 0), arch="linear")
    traffic = with_repeats_of_the_highest(probe)
    moved = probeline.calibrate(probe, traffic, max_fpr=0.01)
    assert flags(moved, traffic) <= 10
    assert moved.record.promise.rows == 1000


def test_train_counts_repeats(tmp_path):
    x, y = vectors(200, 0)
    traffic = with_repeats_of_the_highest(probeline.train(x, y, arch="linear"))
    splits = ["train"] * 190 + ["validation"] * 1010
    store = probeline.import_activations(
        np.concatenate([x, traffic]), tmp_path, labels=[*y, *[0] * 1000], splits=splits
    )
    assert flags(probeline.train(store, arch="linear", max_fpr=0.01), traffic) <= 10


def test_copies_of_a_few_rows_support_no_promise():
    with pytest.raises(ProbelineError, match="1,000, which count as 10 independent"):
        calibration_rows([Row(n, (Message("user", f"Text {n % 10}"),)) for n in range(1000)], 0.05)


def test_one_huge_group_supports_no_promise():
    with pytest.raises(ProbelineError, match="count as 11 independent"):
        calibration_rows(grouped([1] * 700 + [300]), 0.01)


def test_the_promise_covers_traffic_whose_long_sessions_score_higher():

    # A tenth of the sessions have 8 rows and score 2 higher. The rows of a session score alike.
    random, broken, long_share = np.random.default_rng(0), 0, 0.8 / (0.8 + 0.9)
    for _ in range(100):
        sizes = np.where(random.random(300) < 0.1, 8, 1)
        values = np.repeat(random.normal(size=300) + 2 * (sizes > 1), sizes)
        threshold = promised_threshold(values, grouped(sizes), 0.1)
        assert (values >= threshold).mean() <= 0.1
        broken += long_share * norm.sf(threshold - 2) + (1 - long_share) * norm.sf(threshold) > 0.1
    assert broken <= 5


def test_the_rows_that_calibrate_are_whole_families_that_select_nothing():
    selection, calibration = split_validation(grouped([3] * 70) + grouped([1] * 10, label=1), 0.05)
    assert len(calibration) == 3 * 59
    assert not {row.group for row in selection} & {row.group for row in calibration}


def test_the_live_threshold_counts_repeats():
    record = probeline.train(*vectors(50, 0), arch="linear").record
    numbers = np.array([*range(700), *[699] * 300])
    rows = [Row(at, (Message("user", f"Text {number}"),)) for at, number in enumerate(numbers)]
    record = with_thresholds(record, rows, -numbers, numbers.astype(float), None, 0.01, rows)
    assert record.peak_threshold > 699 and record.peak_operating_point.false_alarms == 0
