"""Aggregations turn any number of token scores into a summary of fixed size.

One `update` serves training, chunked scoring and streaming: a whole row is a single update from no state.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from probeline.nn.segments import Segments

State = tuple[Tensor, ...]
"""Tensors whose first axis is the row, so rows are picked or reordered by indexing each."""


class Aggregation(ABC):
    weighted: ClassVar[bool] = False
    """Whether scores are pairs: the first half of the channels are attention logits for the second half."""

    @abstractmethod
    def update(self, scores: Tensor, rows: Segments, state: State | None = None) -> State:
        """Add each row's next `[tokens, seeds, channels]` scores to its state."""

    @abstractmethod
    def running(self, scores: Tensor, state: State | None = None) -> Tensor:
        """For the next scores of one row, the value after each token: `[tokens, seeds, heads]`."""

    def local(self, scores: Tensor, state: State | None = None, rows: Segments | None = None) -> Tensor:
        """For the next scores of one row, or of `rows`, each token's value before pooling: `[tokens, seeds, heads]`."""
        return scores.chunk(2, dim=-1)[1] if self.weighted else scores

    def value(self, state: State) -> Tensor:
        """`[rows, seeds, heads]`"""
        return state[0]


class Mean(Aggregation):
    def update(self, scores: Tensor, rows: Segments, state: State | None = None) -> State:
        total, count = rows.sum(scores), rows.lengths[:, None, None]
        return (total, count) if state is None else (total + state[0], count + state[1])

    def running(self, scores: Tensor, state: State | None = None) -> Tensor:
        total, count = state or (0, 0)
        return (scores.cumsum(0) + total) / (torch.ones_like(scores).cumsum(0) + count)

    def value(self, state: State) -> Tensor:
        return state[0] / state[1]


class Max(Aggregation):
    def update(self, scores: Tensor, rows: Segments, state: State | None = None) -> State:
        return (max_with_state(scores.gather(0, rows.argmax(scores)), state),)

    def running(self, scores: Tensor, state: State | None = None) -> Tensor:
        return max_with_state(self.local(scores, state).cummax(0).values, state)


class Softmax(Aggregation):
    """The mean of the values, weighted by the softmax of their partners over the whole row."""

    weighted = True

    def update(self, scores: Tensor, rows: Segments, state: State | None = None) -> State:
        logits, values = scores.chunk(2, dim=-1)
        top = max_with_state(logits.detach().gather(0, rows.argmax(logits)), state)
        weights = (logits - top.index_select(0, rows.row)).exp()
        mass, total = rows.sum(weights), rows.sum(weights * values)
        if state is None:
            return top, mass, total
        rescale = (state[0] - top).exp()
        return top, mass + rescale * state[1], total + rescale * state[2]

    def running(self, scores: Tensor, state: State | None = None) -> Tensor:
        logits, values = scores.chunk(2, dim=-1)
        if state is not None:
            # The state is prepended as one token with the earlier tokens' total weight and mean.
            logits, values = torch.cat([state[0] + state[1].log(), logits]), torch.cat([self.value(state), values])
        # A parallel prefix scan, in which each position holds the log mass and the mean of the tokens it covers.
        stride = 1
        while stride < len(logits):
            mass = torch.logaddexp(logits[:-stride], logits[stride:])
            mean = values[:-stride].lerp(values[stride:], (logits[stride:] - mass).exp())
            logits, values, stride = torch.cat([logits[:stride], mass]), torch.cat([values[:stride], mean]), 2 * stride
        return values[-len(scores) :]

    def value(self, state: State) -> Tensor:
        return state[2] / state[1]


def max_with_state(peak: Tensor, state: State | None) -> Tensor:
    """The larger of `peak` and the peak so far, which is `state[0]`."""
    return peak if state is None else torch.maximum(peak, state[0])
