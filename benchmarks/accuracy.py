"""The default probe on test rows, as means over --seed 0 to 4. Run it once the recipe is settled.

python -m benchmarks.accuracy DATA... [--apart SET]    # rows or stores
"""

import argparse
from pathlib import Path

import numpy as np

import probeline
from benchmarks.common import split, stored, table
from benchmarks.recipe import RUNS, cells


def figures(probe, store, apart):
    test = split(store, "test")
    found = probeline.evaluate(probe, store)
    yield "weighted error", found.probes[0].weighted_error
    yield "weighted error, text baseline", found.baseline.weighted_error
    if apart:
        rest = test.select([row for row in test.rows if row.dataset != apart])
        yield f"weighted error without {apart}", probeline.evaluate(probe, rest).probes[0].weighted_error
    yield "AUROC", found.probes[0].auroc
    yield "AUROC, text baseline", found.baseline.auroc
    yield from ((f"errors in {name}", each["rate"]) for name, each in found.to_dict()["probes"][0]["sets"].items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--apart", help="a set to leave out of a second weighted error")
    args = parser.parse_args()
    for path in args.data:
        store = stored(path)
        runs = [dict(figures(probeline.train(store, seed=at), store, args.apart)) for at in range(RUNS)]
        values = np.array([list(run.values()) for run in runs])
        each = (", ".join(f"{100 * value:.2f}" for value in column) for column in values.T)
        table(
            f"{path.stem}, in percent", ["figure", "mean", "each seed"], zip(runs[0], cells(values), each, strict=True)
        )
