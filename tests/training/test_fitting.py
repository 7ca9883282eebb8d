import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probeline
from probeline import ProbelineError
from probeline.architectures import ARCHITECTURES
from probeline.training.config import TrainConfig
from probeline.training.fitting import fit, plan_validation, swap
from probeline.training.stitching import stitched
from tests.tiny import toy_text
from tests.training.made import needle_store, needles

BRIEF = {"fewest_steps": 0, "epochs": 2}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return needle_store(tmp_path_factory.mktemp("needles"), 300)


def logits(probe, data):
    return np.array([each.logit for each in probeline.score(probe, data)])


def test_the_same_seed_gives_the_same_file(store, tmp_path):
    for name, seed in (("a", 3), ("b", 3), ("c", 4)):
        probeline.train(store, name="p", seed=seed, recipe_options=BRIEF).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() != (tmp_path / "c").read_bytes()


def test_the_default_is_an_ensemble_that_finds_a_needle_in_long_rows(store):
    probe = probeline.train(store)
    assert len(probe.record.members) == len(probe.record.seeds) > 1
    rows, labels = needles(40, seed=1, lengths=(3000, 4000))
    assert np.mean((logits(probe, rows) >= probe.threshold) == labels) >= 0.9


def test_fast_keeps_the_seed_with_the_lowest_validation_error(tmp_path):
    record = probeline.train(needle_store(tmp_path, strength=1.0), recipe="fast", seeds=12, recipe_options=BRIEF).record
    errors = [each.validation_error for each in record.seeds]
    assert len(errors) == 12 and max(errors) > min(errors)
    assert sorted(errors[at] for at in record.members) == pytest.approx(sorted(errors)[:2])
    assert record.validation_error == pytest.approx(min(errors))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_linear_probe_matches_logistic_regression(tmp_path):
    random = np.random.default_rng(0)
    mixing = random.normal(size=(40, 40)) * np.logspace(-2, 2, 40)
    latent = random.normal(size=(2600, 40))
    x, y = latent @ mixing + 50, (latent[:, :5].sum(1) + random.normal(size=2600) > 0).astype(int)
    store = probeline.import_activations(
        x[:600], tmp_path, labels=y[:600], splits=["train"] * 360 + ["validation"] * 240
    )
    probe = probeline.train(store, arch="linear")
    peer = make_pipeline(StandardScaler(), LogisticRegressionCV(max_iter=2000)).fit(x[:360], y[:360])
    theirs = roc_auc_score(y[600:], peer.decision_function(x[600:]))
    assert roc_auc_score(y[600:], logits(probe, x[600:])) > theirs - 0.005 > 0.8


def test_test_rows_choose_nothing(store):
    flipped = [replace(row, label=1 - row.label) if row.split == "test" else row for row in store.rows]
    first, second = (probeline.train(each, recipe_options=BRIEF) for each in (store, store.select(flipped)))
    assert first.record == second.record


def test_rows_that_keep_a_promise_choose_no_seed(store):
    selection, calibration = plan_validation(store.rows, TrainConfig(recipe="fast", max_fpr=0.2))
    assert calibration and not {row.key for row in selection} & {row.key for row in calibration}
    probe = probeline.train(store, max_fpr=0.1, recipe_options=BRIEF)
    negatives = store.select([row for row in store.rows if row.split == "validation" and not row.label])
    assert probe.record.promise.rows == len(negatives) == 30
    assert probe.threshold == pytest.approx(logits(probe, negatives).max(), abs=1e-4)


def test_the_sweep_picks_the_layer_with_the_signal(tmp_path):
    rows, labels = needles(160)
    noise = np.random.default_rng(1)
    wide = [np.hstack([noise.normal(size=row.shape), row, noise.normal(size=row.shape)]) for row in rows]
    store = probeline.import_activations(wide, tmp_path, labels=labels, layers=[2, 5, 9])
    assert probeline.train(store, pick_layer=True, seeds=1).record.source.layers == (5,)


def test_a_swap_needs_no_second_training(store):
    settings = TrainConfig(arch="attention", recipe="fast", recipe_options=BRIEF)
    swapped = swap(fit(store, settings), "multimax", store, settings)
    assert swapped.record == fit(store, replace(settings, arch="attention:multimax")).record


def test_a_stitched_row_reads_as_its_parts(store):
    long = stitched(store, 4, tokens=500)
    assert [row.label for row in long.rows] == [0, 1, 0, 1]
    assert all(350 < length < 700 for length in long.lengths)
    assert [bool((long.activations(at)[:, :2].sum(1) > 7).any()) for at in range(4)] == [False, True, False, True]


def test_a_probe_of_responses_gets_a_threshold_for_the_running_peak(tiny_model, tiny_probe, tmp_path):
    assert probeline.Probe.load(tiny_probe).record.peak_threshold is None
    rng = random.Random(0)
    turns = [(("user", toy_text(rng, 0)), ("assistant", toy_text(rng, at % 2))) for at in range(200)]
    rows = [
        {"messages": [{"role": role, "content": text} for role, text in each], "label": at % 2, "split": split}
        for at, (each, split) in enumerate(zip(turns, ["train"] * 100 + ["validation"] * 100, strict=True))
    ]
    store = probeline.extract(rows, tmp_path, model=tiny_model)
    probe = probeline.train(store, arch="attention", seeds=1, max_fpr=0.1, recipe_options=BRIEF)
    alarms = 0
    for at in range(100, 200, 2):
        stream, table = probe.stream(), store.tokens(at)
        running = torch.tensor([stream.push(token) for token in store.activations(at)])
        response = np.flatnonzero(table[:, 2] == 1)
        alarms += bool(running[response[0] - 1 : response[-1] + 1].max() >= probe.record.peak_threshold + 0.02)
    assert alarms <= 1
    assert probe.record.peak_threshold > probe.threshold
    with pytest.raises(ProbelineError, match="end in a response"):
        probeline.calibrate(probe, [toy_text(rng, 0) for _ in range(40)], max_fpr=0.1)


@pytest.mark.parametrize("changes", [{"epochs": 0}, {"epochs": 1.5}, {"dropout": 1}, {"colour": 1}])
def test_unusable_recipe_options_are_refused_by_name(changes, store):
    with pytest.raises(ProbelineError, match=next(iter(changes))):
        probeline.train(store, recipe_options=changes)


def test_compare_trains_every_architecture_and_swap(tmp_path):
    options = {"seeds": 1, "recipe_options": {**BRIEF, "long_rows": 2}}
    result = probeline.compare(*needles(60), output=tmp_path, **options)
    names = {path.stem for path in tmp_path.glob("*.probe")}
    assert names >= {*ARCHITECTURES} - {"token-vote"} | {
        "rolling-as-multimax",
        "attention-as-multimax",
        "attention-long",
    }
    assert "attention-long" in str(result) and (tmp_path / "report.html").exists()
