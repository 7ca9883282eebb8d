"""What each part of the default recipe is worth, on validation rows. No test row is read.

python -m benchmarks.recipe STORE SHIFTED CONCEPT...    # SHIFTED is a store of rows from benchmarks.shifts
"""

import argparse
from pathlib import Path

import numpy as np

import probeline
from benchmarks.common import split, stored, table
from probeline import metrics
from probeline.training.thresholds import labels_of

RUNS = 5
VARIANTS = {
    "default": {},
    "best seed, no ensemble": {"recipe_options": {"ensemble": 0}},
    "no token loss": {"recipe_options": {"token_loss": 0}},
    "no crop": {"recipe_options": {"crop": 0}},
    "no dropout": {"recipe_options": {"dropout": 0}},
    "with 32 stitched long rows": {"recipe_options": {"long_rows": 32}},
    "fast": {"recipe": "fast"},
}


def logits(probe, store):
    return np.array([each.logit for each in probeline.score(probe, store)])


def run(store, shifted, concepts, **options):
    probe, labels = probeline.train(store, **options), labels_of(shifted.rows)
    flagged = logits(probe, shifted) >= probe.threshold
    areas = [
        metrics.auroc(logits(probeline.train(each, **options), held), labels_of(held.rows))
        for each, held in ((each, split(each, "validation")) for each in concepts)
    ]
    return probe.record.validation_error, flagged[labels == 0].mean(), 1 - flagged[labels == 1].mean(), np.mean(areas)


def rows(store, shifted, concepts, seeds):
    for name, options in VARIANTS.items():
        found = 100 * np.array([run(store, shifted, concepts, seed=at, seeds=seeds, **options) for at in range(RUNS)])
        yield name, *(f"{mean:.2f} ± {error:.2f}" for mean, error in zip(found.mean(0), found.std(0) / 2, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=2, help="in each probe")
    args = parser.parse_args()
    store, shifted, *concepts = args.stores
    header = ["recipe", "validation error", "long false alarms", "long misses", "concept AUROC"]
    found = rows(stored(store), probeline.Store.open(shifted), [stored(each) for each in concepts], args.seeds)
    table(f"Means and standard errors over {RUNS} runs, in percent", header, found)
