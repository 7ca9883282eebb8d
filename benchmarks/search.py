"""What Optuna's search gains on a store, and how many candidates it tries in an hour of one core.

    python -m benchmarks.search STORE FOLDER --trials 100

The folder is kept, and a later run with more trials goes on from it.
"""

import argparse
import os
from pathlib import Path

from probeline.api.search import search


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--time-limit", type=float, default=3000)
    given = parser.parse_args()

    before, start = len(list(given.folder.glob("trials/*.json"))), sum(os.times()[:4])
    result = search(given.store, given.folder, trials=given.trials, time_limit=given.time_limit)
    # The candidates' processes have ended, so their time is counted. So is the full fit at the end.
    seconds, tried = sum(os.times()[:4]) - start, len(result.trials) - before
    print("| new trials | CPU seconds | trials per CPU-hour |\n| ---: | ---: | ---: |")
    print(f"| {tried} | {seconds:.0f} | {3600 * tried / seconds:.0f} |\n\n```\n{result}\n```")


if __name__ == "__main__":
    main()
