"""What each part of the recipe is worth without augmented rows, on validation rows. No test row is read.

python -m benchmarks.recipe STORE SHIFTED CONCEPT...    # SHIFTED is a store of rows from benchmarks.long_rows
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import norm

import probeline
from benchmarks.common import logits, split, stored, table
from probeline import metrics
from probeline.training.stitching import stitched
from probeline.training.thresholds import costs_of, fit_threshold, labels_of

RUNS = 5
WEIGHTS = metrics.ErrorWeights()
VARIANTS = {
    "default": {},
    "best seed, no ensemble": {"recipe_options": {"members": 1}},
    "no token loss": {"recipe_options": {"token_loss": 0}},
    "half the steps": {"recipe_options": {"fewest_steps": 300}},
    "no dropout": {"recipe_options": {"dropout": 0}},
    "window 10": {"arch_options": {"window": 10}},
    "hidden width 100": {"arch_options": {"hidden": 100}},
    "32 stitched long rows in training": {"recipe_options": {"long_rows": 32}},
    "fast": {"recipe": "fast"},
}


def train(store, recipe_options=None, **options):
    return probeline.train(store, recipe_options={"augment": 0, **(recipe_options or {})}, **options)


def as_fitted(probe, validation):
    return lambda store: logits(probe, store) >= probe.threshold


def tail_fit(probe, validation):
    """The lowest error if each set's logits were normal."""
    values, costs = logits(probe, validation), costs_of(validation.rows, WEIGHTS)
    sets, cuts, error = np.array([row.dataset for row in validation.rows]), np.linspace(-10, 10, 2001), 0
    for name in set(sets):
        below = norm.cdf(cuts, *norm.fit(values[sets == name]))
        error += costs[sets == name].sum() * (below if labels_of(validation.rows)[sets == name][0] else 1 - below)
    return lambda store: logits(probe, store) >= cuts[np.argmin(error)]


def length_corrected(probe, validation):
    """Less a slope in log length, fitted on stitched benign rows."""
    made = [stitched(validation, 64, tokens) for tokens in (100, 400, 1600, 6400)]
    benign = validation.select([row for each in made for row in each.rows if not row.label])
    slope = np.polyfit(np.log(benign.lengths), logits(probe, benign), 1)[0]

    def corrected(store):
        return logits(probe, store) - slope * np.log(store.lengths)

    cut = fit_threshold(corrected(validation), validation.rows, WEIGHTS)[0]
    return lambda store: corrected(store) >= cut


def long_calibration(probe, validation):
    both = validation.select([*validation.rows, *stitched(validation, 128).rows])
    cut = fit_threshold(logits(probe, both), both.rows, WEIGHTS)[0]
    return lambda store: logits(probe, store) >= cut


RULES = {
    "threshold by a tail fit": tail_fit,
    "a correction for length": length_corrected,
    "128 stitched long rows in calibration": long_calibration,
}


def rates(probe, rule, validation, shifted):
    flags = rule(probe, validation)
    error = metrics.weighted_error(flags(validation), labels_of(validation.rows), costs_of(validation.rows, WEIGHTS))
    flagged, labels = flags(shifted), labels_of(shifted.rows)
    return error, flagged[labels == 0].mean(), 1 - flagged[labels == 1].mean()


def area(store, **options):
    held = split(store, "validation")
    return metrics.auroc(logits(train(store, **options), held), labels_of(held.rows))


def cells(runs):
    found = 100 * np.array(runs)
    errors = found.std(0, ddof=1) / len(found) ** 0.5
    return [f"{mean:.2f} ± {error:.2f}" for mean, error in zip(found.mean(0), errors, strict=True)]


def rows(store, shifted, concepts):
    validation = split(store, "validation")
    for name, options in VARIANTS.items():
        probes = [train(store, seed=at, **options) for at in range(RUNS)]
        areas = [[np.mean([area(each, seed=at, **options) for each in concepts])] for at in range(RUNS)]
        yield name, *cells([rates(each, as_fitted, validation, shifted) for each in probes]), *cells(areas)
        for name, rule in ({} if options else RULES).items():
            yield name, *cells([rates(each, rule, validation, shifted) for each in probes]), ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="+", type=Path)
    store, shifted, *concepts = parser.parse_args().stores
    header = ["recipe", "validation error", "long false alarms", "long misses", "concept AUROC"]
    found = rows(stored(store), probeline.Store.open(shifted), [stored(each) for each in concepts])
    table(f"Means and standard errors over {RUNS} runs, in percent", header, found)
