"""What a network must do to be shipped: give a row one logit, however the row arrives."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probeline.architectures import Architecture
from probeline.nn import Scaler
from probeline.probe import Stream, score_stream
from probeline.probe.trace import trace_row
from probeline.search.trials import Failed

LENGTHS = (1, 23, 2, 300, 11)
PIECES = (1, 1, 1, 9, 130, 158)
"""How the longest row is cut for streaming."""
TOLERANCE = 2e-3


def check_shape(network: Architecture, seeds: int, max_parameters: int) -> int:
    """The number of parameters of one seed. This needs no training."""
    for name, parameter in network.named_parameters():
        if parameter.shape[:1] != (seeds,):
            raise Failed("does not conform", f"The first axis of the parameter {name} is not the seed.")
    size = sum(each.numel() for each in network.parameters()) // seeds + sum(map(torch.numel, network.buffers()))
    if size > max_parameters:
        raise Failed("too large", f"It has {size:,} parameters, and --max-parameters is {max_parameters:,}.")
    return size


@torch.no_grad()
def check_scoring(network: Architecture, fresh: Callable[[], Architecture], scaler: Scaler, tokens: Tensor) -> None:
    """Check a trained network on real `tokens`. `fresh` makes an untrained one with the same seeds."""
    rows = tokens[torch.arange(sum(LENGTHS)) % len(tokens)].float().split(LENGTHS)

    def score(network: Architecture, rows: Sequence[Tensor]) -> np.ndarray:
        return score_stream(network, scaler, enumerate(rows), len(rows))

    def same(found: np.ndarray | list[Any], wanted: np.ndarray, fault: str) -> None:
        if np.shape(found) != wanted.shape or not np.allclose(found, wanted, TOLERANCE, TOLERANCE):
            raise Failed("does not conform", fault)

    if not np.isfinite(packed := score(network, rows)).all():
        raise Failed("not finite", "The trained network gives NaN or infinity.")
    same(score(network, rows), packed, "Scoring twice gives two results.")
    same([score(network, [row])[0] for row in rows], packed, "A row's logit depends on the rows beside it.")
    same(score(network.take([-1]), rows), packed[:, -1:], "A seed's logit depends on the seeds beside it.")

    row, ends = rows[np.argmax(LENGTHS)], np.cumsum(PIECES)
    prefixes = score(network, [row[:end] for end in ends]).mean(1)
    stream, streamed, sizes = Stream(network, scaler), [], set()
    for piece in row.split(PIECES):
        streamed.append(stream.push(piece))
        sizes.add(sum(part.numel() for part in stream.state or ()))
    same(streamed, prefixes, "Streaming a row in pieces gives another logit than scoring it whole.")
    if len(sizes) > 1:
        raise Failed("does not conform", "The aggregation's state grows with the row.")
    same(trace_row(network, scaler, [row]).running[ends - 1], prefixes, "`running` disagrees with `update`.")

    reloaded = fresh()
    reloaded.load_state_dict(network.state_dict())
    same(score(reloaded.eval(), rows), packed, "Saving and loading changes the logits.")
    broken = row.clone()
    broken[5, 0] = torch.nan
    if np.isfinite(score(network, [broken])).all():
        raise Failed("does not conform", "A row with NaN in it gets a score.")
