"""Many logistic regressions on one matrix of tokens, with liblinear's objective.

Each minimises `(|w|^2 + b^2) / 2 + sum_i cost_i * loss_i`. Folds differ only in their costs, so they share every
pass over the tokens. The method is L-BFGS with exact line searches, which cost no pass. It starts from the tokens'
own curvature, because a few directions of a residual stream are thousands of times larger than the rest.
"""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from probeline._util.errors import ProbelineError

TOLERANCE, CONVERGED_STEPS = 5e-4, 3
"""A fit ends when this many steps in a row move no token's logit by more than the tolerance."""
MOST_STEPS = 3000
HISTORY = 30
NARROW = 1024
"""Up to this width the whole covariance is cheap. Beyond it, the largest directions are sketched."""


class LogisticFit(NamedTuple):
    weight: np.ndarray
    """`[problems, width]`"""
    bias: np.ndarray
    """`[problems]`"""


class _Tokens:
    """`[x, 1]`, held as a centred float32 matrix and a float64 mean so that products keep their precision."""

    def __init__(self, x: np.ndarray, problems: int) -> None:
        centre = x[:: max(1, len(x) // 256)].mean(0, dtype=np.float64).astype(np.float32)
        x -= centre
        self.x, self.mean = x, np.append(centre, 1.0)
        self.directions, self.variances = _principal(x, 32 if problems == 1 else 128)

    def times(self, weights: np.ndarray) -> np.ndarray:
        """`[problems, width + 1]` to `[problems, tokens]`."""
        return weights[:, :-1].astype(np.float32) @ self.x.T + (weights @ self.mean)[:, None]

    def back(self, values: np.ndarray) -> np.ndarray:
        """`[problems, tokens]` to `[problems, width + 1]`."""
        out = values.sum(1, keepdims=True) * self.mean
        out[:, :-1] += values.astype(np.float32) @ self.x
        return out

    def solve(self, vectors: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        """Apply the inverse of `I + curvature * (covariance + mean mean')`, with one curvature for each problem."""
        damping = 1 / (1 + curvature[:, None] * self.variances)
        # Directions that were not sketched are taken to be as large as the smallest that was.
        rest = damping[:, :1]

        def spread(v: np.ndarray) -> np.ndarray:
            inside = ((v[:, :-1] @ self.directions.T) * (damping - rest)) @ self.directions
            return np.hstack([inside + rest * v[:, :-1], np.broadcast_to(v[:, -1:], rest.shape)])

        plain, mean = spread(vectors), spread(self.mean[None])
        return plain - mean * (curvature * (plain @ self.mean) / (1 + curvature * (mean @ self.mean)))[:, None]


def fit_logistic(x: np.ndarray, labels: np.ndarray, costs: np.ndarray) -> LogisticFit:
    """Fit `[tokens, width]` float32, which is overwritten, to `labels` and `costs` of `[problems, tokens]`.

    A cost is scikit-learn's `C` times the token's weight, and 0 leaves the token out. One row of labels may serve all.
    """
    tokens = _Tokens(x, len(costs))
    labels = np.broadcast_to(labels, costs.shape)
    solved = np.zeros((len(costs), x.shape[1] + 1))
    live, small_steps = np.arange(len(costs)), np.zeros(len(costs), int)
    weights, logits = solved.copy(), np.zeros(costs.shape)
    history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=HISTORY)
    step: Any = None
    before: Any = None
    for _ in range(MOST_STEPS):
        chance = expit(logits)
        gradient = weights + tokens.back(costs * (chance - labels))
        if step is not None:
            history.append((step, gradient - before))
        direction = -_newton(tokens, gradient, history, _dots(costs, chance * (1 - chance)))
        change = tokens.times(direction)
        length = _line_search(weights, direction, logits, change, labels, costs, chance)[:, None]
        step, before, change = length * direction, gradient, length * change
        weights, logits = weights + step, logits + change
        small_steps = np.where(np.abs(change).max(1) < TOLERANCE, small_steps + 1, 0)
        solved[live] = weights
        if not (unconverged := small_steps < CONVERGED_STEPS).any():
            return LogisticFit(solved[:, :-1], solved[:, -1])
        if not unconverged.all():
            state: tuple[Any, ...] = live, small_steps, weights, logits, labels, costs, step, before
            live, small_steps, weights, logits, labels, costs, step, before = (each[unconverged] for each in state)
            history = deque(((s[unconverged], y[unconverged]) for s, y in history), HISTORY)
    raise ProbelineError(f"The logistic regression did not settle in {MOST_STEPS:,} steps. Lower --C.")


def _principal(x: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal `[directions, width]`, and the tokens' mean square along each, ascending."""
    if x.shape[1] <= NARROW:
        squares, vectors = np.linalg.eigh((x.T @ x).astype(np.float64))
        # Below float32's resolution, the eigenvalues are noise.
        return vectors.T, np.maximum(squares, 1e-8 * squares[-1]) / len(x)
    sample = x[np.random.default_rng(0).permutation(len(x))[:rank]]
    sketch = (np.linalg.qr(x @ sample.T)[0].T @ x).astype(np.float64)
    squares, vectors = np.linalg.eigh(sketch @ sketch.T)
    if not (kept := squares > 1e-10 * squares[-1]).any():
        return np.zeros((1, x.shape[1])), np.zeros(1)
    return (vectors[:, kept] / np.sqrt(squares[kept])).T @ sketch, squares[kept] / len(x)


def _newton(
    tokens: _Tokens, gradient: np.ndarray, history: deque[tuple[np.ndarray, np.ndarray]], curvature: np.ndarray
) -> np.ndarray:
    """L-BFGS's estimate of the inverse Hessian, times the gradient."""
    vector, taken = gradient.copy(), []
    for s, y in reversed(history):
        inverse = _ratio(np.ones(len(s)), _dots(s, y))
        taken.append((s, y, inverse, share := inverse * _dots(s, vector)))
        vector -= share[:, None] * y
    vector = tokens.solve(vector, curvature)
    if history:
        s, y = history[-1]
        scale = _ratio(_dots(s, y), _dots(y, tokens.solve(y, curvature)))
        vector *= np.where(scale > 0, scale, 1)[:, None]
    for s, y, inverse, share in reversed(taken):
        vector += (share - inverse * _dots(y, vector))[:, None] * s
    return vector


def _line_search(
    weights: np.ndarray,
    direction: np.ndarray,
    logits: np.ndarray,
    change: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
    chance: np.ndarray,
) -> np.ndarray:
    """The best step along each direction, by Newton's method inside a shrinking bracket."""
    pull, square = costs * change, _dots(direction, direction)
    bend, fixed = pull * change, _dots(weights, direction) - _dots(pull, labels)
    length, low = np.zeros(len(weights)), np.zeros(len(weights))
    # The penalty alone outweighs the first slope by here.
    high = np.maximum(0, _ratio(-fixed - _dots(pull, chance), square))
    for _ in range(60):
        slope = fixed + length * square + _dots(pull, chance)
        low, high = np.where(slope < 0, length, low), np.where(slope > 0, length, high)
        newton = length - _ratio(slope, square + _dots(bend, chance * (1 - chance)))
        before, length = length, np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        if (np.abs(length - before) <= 0.02 * length).all():
            break
        chance = expit(logits + length[:, None] * change)
    return length


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a / b` where `b` is positive, else 0."""
    return np.divide(a, b, out=np.zeros_like(a), where=b > 1e-300)
