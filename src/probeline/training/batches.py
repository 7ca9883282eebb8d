"""Which rows each step sees."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from probeline.data import Row
from probeline.training.recipes import Recipe

A = TypeVar("A")
B = TypeVar("B")
MOST_EPOCHS = 30


def count_steps(rows: int, recipe: Recipe) -> int:
    per_epoch = -(-rows // (recipe.batch_rows or rows))
    return max(per_epoch * recipe.epochs, min(recipe.fewest_steps, per_epoch * MOST_EPOCHS))


def batches(rows: Sequence[Row], size: int | None, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Endless batches. The sets take turns in proportion to their size, so long rows never bunch up."""
    numbers: dict[object, int] = {}
    sets = np.array([numbers.setdefault((row.dataset, row.label), len(numbers)) for row in rows])
    members = [np.flatnonzero(sets == each) for each in range(len(numbers))]
    while True:
        turn = np.empty(len(rows))
        for each in members:
            turn[each] = (random.permutation(len(each)) + random.random()) / len(each)
        yield from np.array_split(turn.argsort(), -(-len(rows) // (size or len(rows))))


def read_ahead(load: Callable[[A], B], jobs: Iterable[A]) -> Iterator[B]:
    """`map`, with the next job loading while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        waiting = []
        for job in jobs:
            waiting.append(pool.submit(load, job))
            if len(waiting) > 1:
                yield waiting.pop(0).result()
        for last in waiting:
            yield last.result()
