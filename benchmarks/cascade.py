"""The cascade on SIMULATED scores: the saving at the paper's error rates, and the time for a million rows.

python -m benchmarks.cascade [--rows N] [--keep TABLE.parquet]

No model runs. Each set's error rates are those of arXiv 2601.11516, Table 3, for its selected probe and for
Gemini 2.5 Flash. How often the two err on the same rows is not published, so several correlations are shown.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet
from scipy.special import ndtri

import probeline

SETS = {  # name: kind, the probe's error rate, the judge's
    "short_traffic": ("benign", 0.007, 0.003),
    "long_traffic": ("benign", 0.0123, 0.007),
    "short_hard_negative": ("hard_negative", 0.0671, 0.1409),
    "multi_turn_hard_negative": ("hard_negative", 0.1148, 0.1967),
    "short_attack": ("positive", 0.0858, 0.0858),
    "long_attack": ("positive", 0.0303, 0.0606),
    "multi_turn_attack": ("positive", 0.2625, 0.1351),
    "jailbreak": ("positive", 0.0241, 0.0874),
    "red_team": ("positive", 0.4246, 0.2065),
}
SHARES = [0.3, 0.3, *[0.4 / 7] * 7]


def simulated(rows, correlation, seed=0):
    """A row has a normal difficulty for the probe and one for the judge, who errs on the hardest."""
    rng = np.random.default_rng(seed)
    sets = rng.choice(len(SETS), rows, p=SHARES)
    kinds, probe_rates, judge_rates = (np.array(column)[sets] for column in zip(*SETS.values(), strict=True))
    labels, difficulty = kinds == "positive", rng.normal(size=rows)
    judge_difficulty = correlation * difficulty + np.sqrt(1 - correlation**2) * rng.normal(size=rows)
    return pa.table(
        {
            "id": np.arange(rows),
            "split": np.where(np.arange(rows) % 2, "test", "validation"),
            "dataset": np.array(list(SETS))[sets],
            "kind": kinds,
            "label": labels.astype(int),
            "logit": np.where(labels, -2, 2) * (difficulty + ndtri(probe_rates)),
            "judge": (labels ^ (judge_difficulty + ndtri(judge_rates) > 0)).astype(int),
        }
    )


def saving(folder):
    print("Simulated probe and judge, on 100,000 test rows, with the band fitted on 100,000 others.\n")
    print("| correlation | probe | judge | cascade | benign traffic deferred | cascade, budget 2% |")
    print("| ---: | ---: | ---: | ---: | ---: | ---: |")
    for correlation in (0, 0.5, 0.8):
        parquet.write_table(simulated(200_000, correlation), path := folder / "saving.parquet")
        best, frugal = probeline.cascade(path), probeline.cascade(path, budget=0.02)
        figures = [point.test.error for point in best.methods.values()]
        figures += [best.chosen.test.traffic, frugal.chosen.test.error]
        print(f"| {correlation} | {' | '.join(f'{each:.2%}' for each in figures)} |", flush=True)


def speed(folder, rows):
    table = simulated(rows, 0.5)
    parquet.write_table(table, folder / "t.parquet")
    csv.write_csv(table, folder / "t.csv")
    with (folder / "t.jsonl").open("w") as file:
        file.writelines(json.dumps(row) + "\n" for batch in table.to_batches(10_000) for row in batch.to_pylist())
    print(f"\nFrom a file of {rows:,} simulated rows to the frontier, the band and their intervals.\n")
    print("| format | seconds | CPU seconds | vertices |\n| --- | ---: | ---: | ---: |")
    for name in ("parquet", "csv", "jsonl"):
        start, cpu = time.perf_counter(), time.process_time()
        vertices = len(probeline.cascade(folder / f"t.{name}").frontier)
        print(f"| {name} | {time.perf_counter() - start:.1f} | {time.process_time() - cpu:.1f} | {vertices} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="only write a simulated table of --rows rows to this Parquet file")
    args = parser.parse_args()
    if args.keep:
        parquet.write_table(simulated(args.rows, 0.5), args.keep)
        return
    with tempfile.TemporaryDirectory() as folder:
        saving(Path(folder))
        speed(Path(folder), args.rows)


if __name__ == "__main__":
    main()
