"""Long rows made by joining stored rows end to end. No model runs, and nothing is copied.

They show how a probe copes with dilution and with a maximum over many tokens. They do not show how a long context
changes each token's activations: that takes real long rows.
"""

import hashlib

import numpy as np

from probeline.activations.store.store import Store
from probeline.data import Row

TOKENS = 3000


def stitched(store: Store, count: int, tokens: int = TOKENS, seed: int = 0) -> Store:
    """`count` rows of about `tokens` tokens: negative rows, and in every second one a positive among them.

    `store` must hold one split, which the new rows inherit. Their activations are then readable through it too.
    """
    random, lengths = np.random.default_rng(seed), store.lengths
    labels = np.array([row.label for row in store.rows])
    benign = np.flatnonzero([row.kind == "benign" for row in store.rows])
    filler = benign if len(benign) else np.flatnonzero(labels == 0)
    positives, rows = np.flatnonzero(labels == 1), []
    for number in range(count):
        label = number % 2
        parts = random.choice(filler, max(1, round(tokens / lengths[filler].mean())))
        parts = np.insert(parts, random.integers(len(parts) + 1), random.choice(positives)) if label else parts
        keys = [store.rows[at].key for at in parts]
        key = hashlib.sha256(" ".join(keys).encode()).hexdigest()[:32]
        store.shards.join(key, keys)
        rows.append(
            Row(
                f"stitched-{number}",
                (),
                label,
                store.rows[0].split,
                dataset="stitched_positive" if label else "stitched_benign",
                kind="positive" if label else "benign",
                digest=key,
            )
        )
    return store.select(rows)
