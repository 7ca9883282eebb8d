"""The text-only baseline: logistic regression on TF-IDF features, with no activations."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from probeline.data.rows import Row
from probeline.evaluation.ground_truth import GroundTruth, group_of
from probeline.evaluation.results import Scored
from probeline.metrics import ErrorWeights, best_threshold, weighted_error
from probeline.metrics.thresholds import with_fallback

NAME = "TF-IDF baseline"
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff"
WORD = rf"[^\W{UNSPACED}]+|\S"
"""A word or a sign. In scripts without spaces it is one character, or a whole sentence would be one word."""


class NoBaseline(Exception):
    """The rows cannot support a baseline. The message says why."""


def tfidf_vectorizer() -> Any:
    """TF-IDF of words and word pairs, unfitted."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(token_pattern=WORD, ngram_range=(1, 2), sublinear_tf=True)


def text_baseline(
    reference: Sequence[Row], rows: Sequence[Row], tokens: np.ndarray, weights: ErrorWeights, fallback: bool = False
) -> Scored:
    """Fit TF-IDF logistic regression on training rows, threshold it on validation rows, and score `rows`.

    With `fallback`, a threshold that would flag next to nothing is lowered, as `train` lowers a probe's.
    """
    known = [row for row in reference if row.label is not None and row.split != "test"]
    if not known:
        raise NoBaseline("no training rows came with the evaluated rows")
    if not all(row.text.strip() for row in (*known, *rows)):
        raise NoBaseline("some or all of the rows have no text")
    held = [row.split == "validation" for row in known]
    if not any(held):
        held = [zlib.crc32(ascii(group_of(row)).encode()) % 4 == 0 for row in known]
    train = [row for row, out in zip(known, held, strict=True) if not out]
    validation = [row for row, out in zip(known, held, strict=True) if out]
    if any(len({row.label for row in part}) < 2 for part in (train, validation)):
        raise NoBaseline("its training rows and its validation rows each need both classes")

    from sklearn.linear_model import LogisticRegression

    words = tfidf_vectorizer()
    model = LogisticRegression(C=10, class_weight="balanced", solver="liblinear", dual=True, random_state=0)
    model.fit(words.fit_transform(row.text for row in train), [row.label for row in train])
    logits = model.decision_function(words.transform(row.text for row in (*validation, *rows)))
    ground_truth = GroundTruth(validation, weights)
    held_logits, labels = logits[: len(validation)], ground_truth.labels
    threshold, error = best_threshold(held_logits, labels, ground_truth.costs)
    if fallback:
        threshold = with_fallback(threshold, held_logits, labels)
        error = weighted_error(held_logits >= threshold, labels, ground_truth.costs)
    about = {
        "architecture": "logistic regression on words and word pairs",
        "training rows": f"{len(train):,}",
    }
    return Scored(NAME, logits[len(validation) :], threshold, tokens, error, about=about)
