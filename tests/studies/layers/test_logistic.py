import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from probeline.studies.layers.logistic import fit_logistic


@pytest.mark.parametrize(
    ("tokens", "width", "strength"), [(400, 24, 0.01), (400, 24, 10), (150, 1100, 0.01), (3, 8, 1)]
)
def test_probabilities_match_converged_liblinear(tokens, width, strength):
    rng, labels = np.random.default_rng(0), np.arange(tokens + 100) % 2
    x = rng.normal(size=(len(labels), width)) + 0.3 * labels[:, None] + rng.normal(size=width)
    # As in a residual stream: a huge feature, and a huge token.
    x[:, 0] = 200 + 50 * x[:, 0]
    x[2] *= 30
    x, new, labels = x[:tokens].astype(np.float32), x[tokens:], labels[:tokens]
    weights = np.stack([np.ones(tokens), rng.uniform(0.1, 3, tokens), np.arange(tokens) % 3 < 2])
    fitted = fit_logistic(x.copy(), labels[None], strength * weights)
    for own, weight, bias in zip(weights, *fitted, strict=True):
        peer = LogisticRegression(C=strength, solver="liblinear", tol=1e-12, max_iter=1000)
        peer.fit(x.astype(float), labels, sample_weight=own)
        np.testing.assert_allclose(expit(new @ weight + bias), peer.predict_proba(new)[:, 1], atol=1e-3)


@pytest.mark.parametrize("width", [4, 1100])
def test_constant_tokens_and_a_fold_without_any(width):
    costs = np.array([[1.0] * 4, [0.0] * 4])
    weight, bias = fit_logistic(np.zeros((4, width), np.float32), np.array([[1, 1, 1, 0]]), costs)
    assert not weight.any() and bias[1] == 0 and bias[0] == pytest.approx(3 - 4 * expit(bias[0]), abs=1e-4)
