"""Linear architectures, fitted as a logistic regression on each row's mean activation, which is equivalent."""

import numpy as np
import torch

from probeline.architectures import Architecture
from probeline.data.splits import family_numbers
from probeline.nn import Scaler
from probeline.training.excerpts import Excerpts

STRENGTHS = (1e-3, 1e-2, 1e-1, 1.0, 10.0, 100.0, 1000.0)
"""Candidates for scikit-learn's `C`, on standardised row means. They are tried until the loss rises."""
FOLDS = 5


def solve_linear(network: Architecture, scaler: Scaler, train: Excerpts) -> None:
    """Set the weights of `network`, which has one seed. Cross-validation on the training rows picks the penalty."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss
    from sklearn.model_selection import StratifiedGroupKFold
    from threadpoolctl import threadpool_limits

    means = np.zeros((len(train), len(scaler.scale)))
    for at, piece in train.stream():
        means[at] += scaler(piece.float()).sum(0).numpy()
    means /= train.lengths[:, None]
    centre, spread = means.mean(0), means.std(0)
    spread[spread < 1e-6] = 1
    x, y = (means - centre) / spread, np.array([row.label for row in train.rows])
    groups = family_numbers(train.rows)

    folds = min(FOLDS, len(set(groups)), *np.bincount(y))
    cuts = list(StratifiedGroupKFold(folds).split(x, y, groups)) if folds > 1 else []
    paths = [
        (LogisticRegression(max_iter=1000, warm_start=True), fitted, held)
        for fitted, held in cuts
        if len(held) and np.ptp(y[fitted])
    ]
    best, lowest = 1.0, np.inf
    # NumPy's and SciPy's thread pools would compete for the cores at every iteration.
    with threadpool_limits(1):
        for strength in STRENGTHS if paths else ():
            loss = 0.0
            for model, fitted, held in paths:
                model.set_params(C=strength).fit(x[fitted], y[fitted])
                loss += log_loss(y[held], model.predict_proba(x[held]), labels=[0, 1], normalize=False)
            if loss >= lowest:
                break
            best, lowest = strength, loss
        model = LogisticRegression(C=best, max_iter=1000).fit(x, y)
    weight = model.coef_[0] / spread
    with torch.no_grad():
        network.get_parameter("probe.weight").copy_(torch.from_numpy(weight))
        network.bias.fill_(model.intercept_[0] - weight @ centre)
