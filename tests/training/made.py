import numpy as np

import probeline
from probeline.data import prepare_splits

WIDTH = 12


def needles(count, seed=0, lengths=(5, 30), strength=5.0):
    """Noise, in which a positive row has three tokens that lean one way."""
    random = np.random.default_rng(seed)
    labels, rows = np.arange(count) % 2, []
    for label in labels:
        row = random.normal(size=(random.integers(*lengths), WIDTH)).astype(np.float32)
        at = random.integers(len(row) - 2)
        row[at : at + 3, :2] += label * strength
        rows.append(row)
    return rows, labels


def needle_store(folder, count=120, **options):
    rows, labels = needles(count, **options)
    store = probeline.import_activations(rows, folder, labels=labels)
    return store.select(prepare_splits(store.rows))
