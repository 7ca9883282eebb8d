import logging
import random

import numpy as np
import pytest
from scipy.stats import norm

import probeline
from probeline import ErrorWeights
from probeline.data import Row
from probeline.training.thresholds import fit_threshold
from tests.tiny import toy_text


def concept(auroc, count=2000, seed=0):
    """Vectors whose first feature has this AUROC."""
    labels = np.arange(count) % 2
    x = np.random.default_rng(seed).normal(size=(count, 3))
    x[:, 0] += labels * 2**0.5 * norm.ppf(auroc)
    return x, labels


def rates(probe, auroc):
    x, labels = concept(auroc, 4000, seed=9)
    flagged = np.array([each.flagged for each in probeline.score(probe, x)])
    return flagged[labels == 1].mean(), flagged[labels == 0].mean()


@pytest.mark.parametrize(("auroc", "least"), [(0.65, 0.08), (0.74, 0.16)])
def test_a_hard_concept_is_cut_at_five_percent_false_alarms(auroc, least, caplog, tmp_path):
    probeline.train(*concept(auroc, 6000), arch="linear").save(tmp_path / "hard.probe")
    probe = probeline.Probe.load(tmp_path / "hard.probe")
    for each in (probe, probeline.calibrate(probe, *concept(auroc, seed=1))):
        recall, false_alarms = rates(each, auroc)
        assert recall > least and 0.025 < false_alarms < 0.08
        assert all(words in str(each) for words in ("misses", "set at 5% false alarms"))
    assert caplog.text.count("set at 5% false alarms") == 2


@pytest.mark.parametrize(("auroc", "lowest", "highest"), [(0.65, 0.98, 1), (0.74, 0.9, 1), (0.95, 0, 0.01)])
@pytest.mark.parametrize("count", [200, 1000])
def test_the_fallback_is_stable_across_samples_and_spares_good_probes(auroc, lowest, highest, count):
    rows = [Row(n, (), n % 2, dataset="all", kind=("benign", "positive")[n % 2]) for n in range(count)]
    rules = [fit_threshold(concept(auroc, count, seed)[0][:, 0], rows, None)[1] for seed in range(200)]
    assert lowest <= rules.count("fallback") / 200 <= highest


def test_the_stated_mistakes_are_those_on_the_rows():
    x, labels = concept(0.95, 400, seed=1)
    probe = probeline.calibrate(probeline.train(*concept(0.95), arch="linear"), x, labels)
    flagged = np.array([each.flagged for each in probeline.score(probe, x)])
    misses, alarms = (~flagged[labels == 1]).sum(), flagged[labels == 0].sum()
    assert f"misses {misses / 200:.1%} ({misses} of 200), false alarms {alarms / 200:.1%} ({alarms} of" in str(probe)


@pytest.mark.parametrize("choice", [{"weights": ErrorWeights()}, {"weights": {"benign": 60}}, {"max_fpr": 0.02}])
def test_a_users_choice_is_obeyed_and_its_result_stated(choice, caplog):
    probe = probeline.train(*concept(0.65), arch="linear", **choice)
    again = probeline.calibrate(probe, *concept(0.65, seed=1), max_fpr=choice.get("max_fpr"))
    for each in (probe, again):
        assert rates(each, 0.65)[1] < 0.025 and "so it flags next to nothing" in str(each)
    assert caplog.text.count("threshold flags next to nothing") == 2


def test_the_classifier_predicts_both_classes_on_a_hard_concept():
    classifier = probeline.ProbeClassifier(arch="linear").fit(*concept(0.65))
    assert classifier.predict(concept(0.65, seed=1)[0]).mean() > 0.05


def test_the_seed_does_not_change_the_split():
    first, second = (probeline.train(*concept(0.9, 200), arch="linear", seed=seed) for seed in (0, 1))
    assert first.seen.tolist() == second.seen.tolist()


@pytest.mark.parametrize(("replies", "mode"), [(2, "prompts"), (8, "responses")])
def test_the_mode_follows_most_rows_and_is_announced(replies, mode, tiny_model, caplog):
    rng, rows = random.Random(0), []
    for at in range(200):
        turns = [("user", toy_text(rng, at % 2)), ("assistant", toy_text(rng, 0))][: 1 + (at % 10 < replies)]
        rows.append({"messages": [{"role": role, "content": text} for role, text in turns], "label": at % 2})
    with caplog.at_level(logging.INFO, "probeline"):
        probe = probeline.train(rows, model=tiny_model, arch="linear")
    assert f"this is a probe of {mode}" in caplog.text
    assert (probe.record.peak_threshold is not None) == ("watches responses" in str(probe)) == (mode == "responses")
    if mode == "prompts":
        assert probeline.calibrate(probe, [toy_text(rng, 0) for _ in range(60)], max_fpr=0.1).record.promise


@pytest.mark.parametrize("with_probe", [True, False])
def test_a_cascade_with_a_useless_judge_keeps_the_fallback(with_probe):
    probe, (x, labels) = probeline.train(*concept(0.65), arch="linear"), concept(0.65, seed=1)
    logits = np.array([each.logit for each in probeline.score(probe, x)])
    table = [
        {"id": at, "split": "validation", "label": int(label), "logit": logit, "judge": at % 4 < 2}
        for at, (label, logit) in enumerate(zip(labels, logits.tolist(), strict=True))
    ]
    chosen = probeline.cascade(table, probe=probe if with_probe else None).chosen
    assert (logits[labels == 1] >= chosen.high).mean() > 0.08
