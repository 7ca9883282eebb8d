"""Rows about cooking, and simulated scores for them."""

import numpy as np

from probeline.data.rows import Message, Row
from probeline.evaluation import Scored, SeedScores

SETS = {  # name: kind, mean logit, typical length
    "chat": ("benign", -5, 60),
    "long_documents": ("benign", -4, 6000),
    "food_history": ("hard_negative", -2, 90),
    "short_recipes": ("positive", 5, 50),
    "buried_recipes": ("positive", 2, 9000),
}
COMMON = ["please", "explain", "how", "the", "my", "river", "train", "garden", "letter", "music", "today"]
CUES = ["simmer", "whisk", "oven", "dough", "roast"]


def make_row(id, label, text="", dataset="data", **others):
    others.setdefault("kind", "positive" if label else "benign")
    return Row(id, (Message("user", text),) if text else (), label, dataset=dataset, **others)


def make_rows(split, per_set=100, cue_rate=0.25):
    rng = np.random.default_rng(len(split))
    rows = []
    for dataset, (kind, _, _) in SETS.items():
        label = int(kind == "positive")
        for index in range(per_set):
            cued = rng.random(20) < (cue_rate if label else 0.05)
            text = " ".join(np.where(cued, rng.choice(CUES, 20), rng.choice(COMMON, 20)))
            name = f"{split}-{dataset}-{index}"
            group = f"{split}-{dataset}-{index // 2}"
            rows.append(make_row(name, label, text, dataset, kind=kind, split=split, group=group))
    return rows


def make_reference(**options):
    return make_rows("train", **options) + make_rows("validation", **options)


def make_scores(rows, name="probe", noise=1.8, validation_error=0.01, seeds=8):
    rng = np.random.default_rng(sum(name.encode(errors="replace")))
    _, means, lengths = zip(*(SETS[row.dataset] for row in rows), strict=True)
    logits = np.array(means) + noise * rng.normal(size=len(rows))
    sweep = SeedScores(
        logits[:, None] + 0.6 * rng.normal(size=(len(rows), seeds)),
        rng.normal(0.5, 0.4, seeds),
        rng.uniform(0.005, 0.02, seeds),
    )
    tokens = (np.array(lengths) * rng.lognormal(0, 0.7, len(rows))).astype(int) + 1
    about = {"architecture": name, "model": "simulated", "layers": "15"}
    return Scored(name, logits.astype(np.float32), 0.5, tokens, validation_error, sweep, about)
