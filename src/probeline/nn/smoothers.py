"""Aggregations that take the maximum of a moving average. Their state is the maximum and the average's history."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from probeline.nn.aggregations import Max, State, max_with_state
from probeline.nn.segments import Segments

SAFE_EXPONENT = 40.0
"""Within this distance of zero, float32 exponentials can be summed and squared without a running maximum."""


@dataclass
class EmaMax(Max):
    """The peak of the exponential moving average, which starts from zero."""

    alpha: float = 0.5

    def update(self, scores: Tensor, rows: Segments, state: State | None = None) -> State:
        average = self._average(scores, rows, state)
        return *Max().update(average, rows, state), average[rows.ends - 1]

    def local(self, scores: Tensor, state: State | None = None, rows: Segments | None = None) -> Tensor:
        return self._average(scores, rows or Segments.of([len(scores)], scores.device), state)

    def _average(self, scores: Tensor, rows: Segments, state: State | None) -> Tensor:
        keep = 1 - self.alpha
        position = (rows.index - rows.starts[rows.row])[:, None, None]
        average = self.alpha * scores
        # A parallel prefix scan. It ends once older tokens fall below the dtype's resolution.
        stride = 1
        while stride < rows.tokens and keep**stride > torch.finfo(scores.dtype).eps ** 2:
            average = average + torch.where(position >= stride, keep**stride * average.roll(stride, 0), 0)
            stride *= 2
        return average if state is None else average + keep ** (position + 1).to(scores.dtype) * state[1][rows.row]


@dataclass
class RollingMax(Max):
    """The peak of the softmax-weighted mean over the last `window` tokens. A row's first windows are shorter."""

    window: int = 10
    weighted = True

    def update(self, scores: Tensor, rows: Segments, state: State | None = None) -> State:
        padded, first = self._padded(scores, rows, state)
        steps = torch.arange(self.window, device=scores.device)
        # Only the winning windows stride the result, so only they are differentiated.
        winners = rows.argmax(self._means(padded.detach()), at=first)
        picked = (winners + steps[:, None, None, None]).flatten(0, 1).expand(2, -1, -1, -1)
        logits, values = padded.gather(1, picked).unflatten(1, (self.window, len(rows)))
        peak = (logits.softmax(0) * values).sum(0)
        tail = padded.detach()[:, first[rows.ends - 1, None] + steps[1:]]
        return max_with_state(peak, state), tail.movedim(0, 1)

    def local(self, scores: Tensor, state: State | None = None, rows: Segments | None = None) -> Tensor:
        padded, first = self._padded(scores, rows or Segments.of([len(scores)], scores.device), state)
        return self._means(padded, first)

    def _padded(self, scores: Tensor, rows: Segments, state: State | None) -> tuple[Tensor, Tensor]:
        """Logits and values as `[2, positions, seeds, heads]`, and the position where each token's window starts.

        Each row is preceded by its last `window - 1` earlier tokens, or by padding with a logit of -inf.
        """
        lead, heads = self.window - 1, scores.shape[-1] // 2
        first = rows.index + lead * rows.row
        before = first[rows.starts, None] + torch.arange(lead, device=scores.device)
        padded = scores.new_zeros(2, rows.tokens + lead * len(rows), scores.shape[1], heads)
        if state is None:
            padded[0].index_fill_(0, before.flatten(), -math.inf)
        else:
            padded[:, before] = state[1].movedim(1, 0)
        return padded.index_copy_(1, first + lead, scores.unflatten(-1, (2, heads)).movedim(-2, 0)), first

    def _means(self, padded: Tensor, at: Tensor | None = None) -> Tensor:
        """The weighted mean of the window that starts at each position, or at the positions `at`."""
        logits, values = padded
        lowest, highest = logits.detach().nan_to_num(neginf=0).aminmax()
        if lowest < -SAFE_EXPONENT or highest > SAFE_EXPONENT:
            logits, values = (each.unfold(0, self.window, 1)[slice(None) if at is None else at] for each in padded)
            return (logits.softmax(-1) * values).sum(-1)
        weights = logits.exp()
        total, mass = _moving_sum(weights * values, self.window), _moving_sum(weights, self.window)
        return total / mass if at is None else total.index_select(0, at) / mass.index_select(0, at)


def _moving_sum(values: Tensor, window: int) -> Tensor:
    """Each window's sum, from sums of half windows. Differences of a cumulative sum would lose small weights."""
    if window == 1:
        return values
    half = window // 2
    halves = _moving_sum(values, half)
    sums = halves[:-half] + halves[half:]
    return sums[:-1] + values[window - 1 :] if window % 2 else sums
