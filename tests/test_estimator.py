import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from probeline import ProbeClassifier, ProbelineError
from tests.tiny import toy_rows

Y = np.arange(60) % 2
X = np.random.default_rng(0).normal(size=(60, 5)) + 2 * Y[:, None]


@pytest.mark.parametrize("names", [(0, 1), (2, 7), ("deploy", "eval"), (False, True)])
def test_any_two_labels_and_answers_that_agree(names):
    y = np.array(names)[Y]
    fitted = ProbeClassifier(arch="linear").fit(X, y)
    assert fitted.classes_.tolist() == list(names)
    assert fitted.score(X, y) > 0.9
    assert (fitted.predict(X) == fitted.classes_[(fitted.decision_function(X) > 0).astype(int)]).all()
    chances = fitted.predict_proba(X)
    np.testing.assert_allclose(chances.sum(1), 1)
    assert chances[Y == 1, 1].mean() > 0.7 > 0.3 > chances[Y == 0, 1].mean()
    assert len(fitted.probe_.seen) == len(X)


@pytest.mark.parametrize(
    "data", [X, X.tolist(), pd.DataFrame(X), [np.tile(x, (1 + at % 3, 1)) for at, x in enumerate(X)]]
)
def test_cross_validation_on_arrays(data):
    assert cross_val_score(ProbeClassifier(arch="linear"), data, Y, cv=2, scoring="roc_auc").min() > 0.9


def test_cross_validation_on_texts(tiny_model):
    rows = pd.DataFrame(toy_rows(120))
    estimator = ProbeClassifier(model=tiny_model, arch="multimax", seeds=1)
    assert cross_val_score(estimator, rows.text, rows.label, cv=2, scoring="roc_auc").min() > 0.8


def test_clone_and_refusals():
    estimator = ProbeClassifier(arch="mlp", arch_options={"hidden": 4}, seeds=1)
    assert is_classifier(estimator)
    assert clone(estimator).get_params() == estimator.get_params()
    assert estimator.fit(X, Y).probe_.record.options == {"hidden": 4}
    with pytest.raises(NotFittedError):
        clone(estimator).predict(X)
    with pytest.raises(ProbelineError, match="two classes"):
        estimator.fit(X, np.arange(60) % 3)
    with pytest.raises(ProbelineError, match="two classes"):
        estimator.fit(X, np.where(Y, np.nan, 0))


def test_a_group_stays_on_one_side_of_the_validation_split():
    with pytest.raises(ProbelineError, match="groups"):
        ProbeClassifier(arch="linear").fit(X, Y, groups=Y)


def test_recipe_options_reach_the_trainer():
    fitted = clone(ProbeClassifier(arch="mlp", seeds=1, recipe_options={"epochs": 2, "fewest_steps": 0})).fit(X, Y)
    assert fitted.probe_.record.training["epochs"] == 2
