"""The trainer as a scikit-learn classifier."""

from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from probeline._util.errors import ProbelineError, some
from probeline.activations.dataset import labelled
from probeline.activations.importers.arrays import is_arrays
from probeline.api.extract import import_activations
from probeline.api.score import score
from probeline.api.train import train
from probeline.metrics import ErrorWeights


class ProbeClassifier(ClassifierMixin, BaseEstimator):
    """Detects `classes_[1]` in activations, or in texts or conversations read by `model`.

    The parameters are options of `train`, and None is its default. `probe_` is the fitted probe.
    """

    def __init__(
        self,
        *,
        model: str | None = None,
        layers: int | Sequence[int] | None = None,
        roles: Sequence[str] | None = None,
        arch: str | None = None,
        arch_options: dict[str, float] | None = None,
        recipe: str | None = None,
        recipe_options: dict[str, float] | None = None,
        seed: int | None = None,
        seeds: int | None = None,
        max_fpr: float | None = None,
        weights: ErrorWeights | None = None,
        device: str | None = None,
    ) -> None:
        self.model, self.layers, self.roles = model, layers, roles
        self.arch, self.arch_options, self.recipe, self.recipe_options = arch, arch_options, recipe, recipe_options
        self.seed, self.seeds, self.max_fpr, self.weights, self.device = seed, seeds, max_fpr, weights, device

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """A quarter of the rows, in whole `groups`, set the threshold. None is kept for testing."""
        data = _items(X)
        check_consistent_length(data, y, groups)
        classes, labels = np.unique(column_or_1d(y), return_inverse=True)
        if len(classes) != 2 or (classes != classes).any():
            raise ProbelineError(f"A probe needs two classes and no missing label, but y has {some(classes.tolist())}.")
        options = {name: value for name, value in self.get_params().items() if value is not None}
        groups = [None] * len(data) if groups is None else list(groups)
        if is_arrays(data):
            with TemporaryDirectory(prefix="probeline-") as folder:
                store = import_activations(data, folder, labels=labels, groups=groups, splits=["train"] * len(data))
                self.probe_ = train(store, **options)
        else:
            rows = zip(labelled(data, labels), groups, strict=True)
            self.probe_ = train([{**row, "group": group, "split": "train"} for row, group in rows], **options)
        self.classes_ = classes
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """How far each logit is above the threshold."""
        # scikit-learn flags above zero, and a probe at or above its threshold.
        return self._logits(X) - np.nextafter(self.probe_.threshold, -np.inf)

    def predict(self, X: Any) -> np.ndarray:
        flagged = self.decision_function(X) > 0
        return self.classes_[flagged.astype(int)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probe's own probabilities. `predict` cuts them at the fitted threshold, which is seldom 0.5."""
        logits = self._logits(X)
        return expit(np.stack([-logits, logits], axis=1))

    def _logits(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        data = _items(X)
        rows = data if is_arrays(data) else labelled(data, [None] * len(data))
        return np.array([each.logit for each in score(self.probe_, rows, device=self.device)])


def _items(X: Any) -> list[Any]:
    """One text, conversation or array for each row."""
    items = [X] if isinstance(X, str) else X.to_numpy() if hasattr(X, "to_numpy") else X
    return [np.asarray(item) if _is_numbers(item) else item for item in items]


def _is_numbers(item: Any) -> bool:
    return isinstance(item, list | tuple) and np.asarray(item).dtype.kind in "fiu"
