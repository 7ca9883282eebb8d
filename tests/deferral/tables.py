"""A scores table with a simulated probe and a simulated judge."""

import numpy as np

SETS = {"chat": ("benign", -2.5, 300), "near": ("hard_negative", -1, 60), "attack": ("positive", 1.5, 240)}


def make_table(wrong=0.02, seed=0, splits=("validation", "test")):
    rng, rows = np.random.default_rng(seed), []
    for split in splits:
        for dataset, (kind, mean, count) in SETS.items():
            label = int(kind == "positive")
            for _ in range(count):
                facts = {"id": f"r{len(rows)}", "split": split, "dataset": dataset, "kind": kind, "label": label}
                verdict = None if rng.random() < 0.02 else label ^ int(rng.random() < wrong)
                rows.append(facts | {"logit": rng.normal(mean, 1.5), "judge": verdict})
    return rows


def replay(rows, split, low, high, unanswered=lambda row: 1):
    """The rows that a band defers and its weighted error, by the definitions."""
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    rows, error = [row for row in rows if row["split"] == split], 0
    for row in rows:
        verdict = unanswered(row) if row["judge"] is None else row["judge"]
        flagged = 0 if row["logit"] <= low else 1 if row["logit"] >= high else verdict
        weight = {"benign": 50, "hard_negative": 2, "positive": 5}[row["kind"]]
        error += (flagged != row["label"]) * weight / 57 / SETS[row["dataset"]][2]
    return [row for row in rows if low < row["logit"] < high], error
