"""Aggregations that smooth along the row, then keep the peak. Their state carries what the next token needs."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from probeline.nn.aggregations import Max, State, higher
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
        # A scan by doubling. It ends once older tokens fall below the dtype's resolution.
        reach = 1
        while reach < rows.tokens and keep**reach > torch.finfo(scores.dtype).eps ** 2:
            average = average + torch.where(position >= reach, keep**reach * average.roll(reach, 0), 0)
            reach *= 2
        return average if state is None else average + keep ** (position + 1).to(scores.dtype) * state[1][rows.row]


@dataclass
class RollingMax(Max):
    """The peak of the softmax-weighted mean over the last `window` tokens. A row opens with shorter windows."""

    window: int = 10
    weighted = True

    def update(self, scores: Tensor, rows: Segments, state: State | None = None) -> State:
        spaced, first = self._spaced(scores, rows, state)
        steps = torch.arange(self.window, device=scores.device)
        # Only the winning windows reach the result, so only they are differentiated.
        winners = rows.argmax(self._means(spaced.detach()), at=first)
        picked = (winners + steps[:, None, None, None]).flatten(0, 1).expand(2, -1, -1, -1)
        logits, values = spaced.gather(1, picked).unflatten(1, (self.window, len(rows)))
        peak = (logits.softmax(0) * values).sum(0)
        tail = spaced.detach()[:, first[rows.ends - 1, None] + steps[1:]]
        return higher(peak, state), tail.movedim(0, 1)

    def local(self, scores: Tensor, state: State | None = None, rows: Segments | None = None) -> Tensor:
        spaced, first = self._spaced(scores, rows or Segments.of([len(scores)], scores.device), state)
        return self._means(spaced, first)

    def _spaced(self, scores: Tensor, rows: Segments, state: State | None) -> tuple[Tensor, Tensor]:
        """Logits and values as `[2, places, seeds, heads]`, and the place where each token's window starts.

        Each row is preceded by its last `window - 1` earlier tokens, or by weightless ones.
        """
        lead, heads = self.window - 1, scores.shape[-1] // 2
        first = rows.index + lead * rows.row
        before = first[rows.starts, None] + torch.arange(lead, device=scores.device)
        spaced = scores.new_zeros(2, rows.tokens + lead * len(rows), scores.shape[1], heads)
        if state is None:
            spaced[0].index_fill_(0, before.flatten(), -math.inf)
        else:
            spaced[:, before] = state[1].movedim(1, 0)
        return spaced.index_copy_(1, first + lead, scores.unflatten(-1, (2, heads)).movedim(-2, 0)), first

    def _means(self, spaced: Tensor, at: Tensor | None = None) -> Tensor:
        """The weighted mean of the window that starts at each place, or at the places `at`."""
        logits, values = spaced
        lowest, highest = logits.detach().nan_to_num(neginf=0).aminmax()
        if lowest < -SAFE_EXPONENT or highest > SAFE_EXPONENT:
            logits, values = (each.unfold(0, self.window, 1)[slice(None) if at is None else at] for each in spaced)
            return (logits.softmax(-1) * values).sum(-1)
        weights = logits.exp()
        total, mass = _moving_sum(weights * values, self.window), _moving_sum(weights, self.window)
        return total / mass if at is None else total.index_select(0, at) / mass.index_select(0, at)


def _moving_sum(values: Tensor, window: int) -> Tensor:
    """Sums by doubling: differences of a cumulative sum would cancel small weights away."""
    if window == 1:
        return values
    half = window // 2
    halves = _moving_sum(values, half)
    sums = halves[:-half] + halves[half:]
    return sums[:-1] + values[window - 1 :] if window % 2 else sums
