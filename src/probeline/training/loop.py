"""The training loop, with its batches and its loss. All the seeds of a network learn from the same batches."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim.adamw import adamw

from probeline._util.hardware import rounded_up
from probeline._util.jobs import batched_by_size
from probeline.architectures import Architecture
from probeline.data import Row
from probeline.nn import Max
from probeline.nn.segments import Segments
from probeline.training.recipes import Recipe
from probeline.training.tokenset import TokenSet

A = TypeVar("A")
B = TypeVar("B")
MOST_EPOCHS = 30
LONG_ROW = 2048
"""A longer row takes two passes to bound memory: all tokens without gradients, then those whose gradient is not 0."""
MICRO_BATCH_VALUES = 1 << 24
"""About the most input values (tokens times width) in one forward pass on a CPU."""
WARM_UP = 0.25
"""The share of the steps over which the learning rate rises."""


def count_steps(rows: int, recipe: Recipe) -> int:
    per_epoch = -(-rows // (recipe.batch_rows or rows))
    return max(per_epoch * recipe.epochs, min(recipe.fewest_steps, per_epoch * MOST_EPOCHS))


def batches(rows: Sequence[Row], size: int | None, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Row positions, batch after batch without end. Each holds every (dataset, label) in proportion to its size."""
    numbers: dict[object, int] = {}
    sets = np.array([numbers.setdefault((row.dataset, row.label), len(numbers)) for row in rows])
    members = [np.flatnonzero(sets == each) for each in range(len(numbers))]
    while True:
        position = np.empty(len(rows))
        for each in members:
            position[each] = (random.permutation(len(each)) + random.random()) / len(each)
        yield from np.array_split(position.argsort(), -(-len(rows) // (size or len(rows))))


def prefetch(load: Callable[[A], B], jobs: Iterable[A]) -> Iterator[B]:
    """`map`, with the next job loading while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        pending = []
        for job in jobs:
            pending.append(pool.submit(load, job))
            if len(pending) > 1:
                yield pending.pop(0).result()
        for last in pending:
            yield last.result()


def loss(network: Architecture, scores: Tensor, rows: Segments, labels: Tensor, recipe: Recipe) -> Tensor:
    """The sum over rows and seeds, from `[tokens, seeds, channels]` scores and `[rows]` labels."""
    total = _cross_entropy(network.logits(network.active.update(scores, rows)), labels).sum()
    if recipe.token_loss and isinstance(network.active, Max):
        total = total + recipe.token_loss * _token_loss(network, scores, rows, labels)
    return total


def _token_loss(network: Architecture, scores: Tensor, rows: Segments, labels: Tensor) -> Tensor:
    """Each window's own loss, weighted by the softmax of its logit within the row.

    Without it each head can peak at a different token, and on a long negative row the sum of those peaks is high.
    With it, a single window must score high in a positive row.
    """
    logits = network.readout(network.active.local(scores, rows=rows)) + network.bias
    weights = (logits - logits.detach().gather(0, rows.argmax(logits))[rows.row]).exp()
    return (rows.sum(weights * _cross_entropy(logits, labels[rows.row])) / rows.sum(weights)).sum()


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, labels[:, None].expand_as(logits), reduction="none")


class MicroBatch(NamedTuple):
    """Rows that go through the network together: short ones, or a single long one."""

    rows: np.ndarray
    share: float
    """The weight of each row in the step's loss."""
    ends_step: bool
    """Whether the optimiser steps after this micro-batch."""
    long: bool


class Dropout:
    """Slices one mask, drawn once, at random offsets. Drawing afresh would cost more than the forward pass."""

    def __init__(self, rate: float, most: int, tokens: TokenSet, random: np.random.Generator) -> None:
        self._rate, self._random = rate, random
        if rate:
            kept = torch.from_numpy(random.random(1 << 20, np.float32) >= rate).to(tokens.device, tokens.dtype)
            self._mask = (kept / (1 - rate)).repeat(most * tokens.width // len(kept) + 2)

    def draw(self) -> int:
        return int(self._random.integers(1 << 20))

    def __call__(self, x: Tensor, offset: int) -> Tensor:
        return x.mul_(self._mask[offset : offset + x.numel()].view_as(x)) if self._rate else x


@contextmanager
def deterministic(device: torch.device) -> Iterator[None]:
    """Use torch's deterministic kernels on CUDA, where `index_add` and the gradient of `gather` add in any order.

    An operation that has no such kernel, as in a user's architecture, warns and does not fail.
    """
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False, warn_only=warn_only)


def train_network(
    network: Architecture,
    tokens: TokenSet,
    recipe: Recipe,
    seed: int,
    advance: Callable[[int], None] | None = None,
) -> None:
    """Train `network` in place. `advance` is called after each step."""
    random = np.random.default_rng(seed)
    steps = count_steps(len(tokens.lengths), recipe)
    max_tokens = (
        rounded_up(max(LONG_ROW, min(6144, MICRO_BATCH_VALUES // tokens.width)))
        if tokens.device.type == "cpu"
        else 65536
    )
    dropout = Dropout(recipe.dropout, max_tokens, tokens, random.spawn(1)[0])
    step = _adamw(network.train(), recipe)
    order = islice(batches(tokens.examples.rows, recipe.batch_rows, random), steps)
    parts = _micro_batches(order, tokens.lengths, max_tokens)

    def load(part: MicroBatch) -> tuple[MicroBatch, Tensor | None]:
        return part, None if part.long else tokens.batch(part.rows)

    done = 0
    for part, x in (prefetch if tokens.streamed else map)(load, parts):
        if x is None:
            _long_row_gradient(network, tokens, part, recipe, max_tokens, dropout)
        else:
            _backward(network, network.token_scores(dropout(x, dropout.draw())), tokens, part, recipe)
        if part.ends_step:
            if isinstance(penalty := network.penalty(), Tensor):
                penalty.backward()
            done += 1
            step(_one_cycle((done - 0.5) / steps) if recipe.one_cycle else 1.0)
            if advance:
                advance(1)
    network.eval()


def _micro_batches(steps: Iterator[np.ndarray], lengths: np.ndarray, max_tokens: int) -> Iterator[MicroBatch]:
    for rows in steps:
        long = lengths[rows] > LONG_ROW
        parts = [(np.array(run), False) for run in batched_by_size(rows[~long], lengths.__getitem__, max_tokens)]
        parts += [(row, True) for row in rows[long, None]]
        for at, (run, is_long) in enumerate(parts, 1):
            yield MicroBatch(run, 1 / len(rows), at == len(parts), is_long)


def _backward(network: Architecture, scores: Tensor, tokens: TokenSet, part: MicroBatch, recipe: Recipe) -> None:
    rows = Segments.of(tokens.lengths[part.rows], tokens.device)
    (loss(network, scores[: rows.tokens], rows, tokens.labels[part.rows], recipe) * part.share).backward()


def _long_row_gradient(
    network: Architecture, tokens: TokenSet, part: MicroBatch, recipe: Recipe, size: int, dropout: Dropout
) -> None:
    # One mask row serves every token here, so that both passes see the same input.
    row = int(part.rows[0])
    mask = dropout(torch.ones(1, tokens.width, dtype=tokens.dtype, device=tokens.device), dropout.draw())
    with torch.no_grad():
        scores = torch.cat([network.token_scores(x.mul_(mask))[: len(at)] for at, x in tokens.chunks(row, size)])
    # The token loss is left out: it gives every token a gradient, so all would need the second pass.
    _backward(network, scores.requires_grad_(), tokens, part, replace(recipe, token_loss=0))
    assert scores.grad is not None
    for at, x in tokens.chunks(row, size, only=scores.grad.flatten(1).any(1)):
        network.token_scores(x.mul_(mask))[: len(at)].backward(scores.grad[at])


def _one_cycle(progress: float) -> float:
    """The share of the full learning rate: a straight rise, then a cosine down to zero."""
    if progress < WARM_UP:
        return progress / WARM_UP
    return (1 + math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2


def _adamw(network: Architecture, recipe: Recipe) -> Callable[[float], None]:
    """torch's fused AdamW as a function. `torch.optim.AdamW` imports torch's compiler, which takes a second."""
    state = [(p, torch.zeros_like(p), torch.zeros_like(p), p.new_zeros(())) for p in network.parameters()]

    @torch.no_grad()
    def step(rate: float) -> None:
        weights, means, squares, counts = map(
            list, zip(*(each for each in state if each[0].grad is not None), strict=True)
        )
        adamw(
            weights,
            [each.grad for each in weights],
            means,
            squares,
            [],
            counts,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate * recipe.learning_rate,
            weight_decay=recipe.weight_decay,
            eps=1e-8,
            maximize=False,
        )
        for each in weights:
            each.grad = None

    return step
