"""Scoring activations: whole rows in chunks, a growing sequence, or one row token by token."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probeline._util.errors import ProbelineError
from probeline._util.hardware import fast_dtype, rounded_up
from probeline.architectures import Architecture
from probeline.nn import Max, Scaler, State
from probeline.nn.segments import Segments

CPU_CHUNK_VALUES = 1 << 22
"""Small enough to stay in the processor's cache between scaling and the first product."""


def working_dtype(given: torch.dtype, device: torch.device) -> torch.dtype:
    """Activations are never scored in less precision than they came in."""
    return fast_dtype(device) if given == torch.bfloat16 else torch.promote_types(given, torch.float32)


def chunk_tokens(width: int, device: torch.device) -> int:
    return rounded_up(min(4096, CPU_CHUNK_VALUES // width + 1)) if device.type == "cpu" else 32768


class RowLogits:
    """The logits of `count` rows, whose pieces may come in several calls."""

    def __init__(self, network: Architecture, scaler: Scaler, count: int) -> None:
        self._network, self._scaler = network, scaler
        self.logits = np.full((count, len(network.bias)), np.nan)
        """`[count, seeds]`. A row without tokens, or with a value that is not finite, has NaN."""
        self.has_tokens = np.zeros(count, bool)
        self._open_row = -1
        self._carried: State | None = None

    @torch.no_grad()
    def add(self, pieces: Iterable[tuple[int, Tensor]]) -> None:
        """Read `(row, [tokens, width])` pieces. A row's pieces come together, in order."""
        network, logits, device = self._network, self.logits, self._network.bias.device
        for x, rows, lengths in scaled_chunks(pieces, self._scaler, device):
            segments = Segments.of(lengths, device)
            scores = network.token_scores(x)[: segments.tokens]
            # A maximum would pass over NaN, so such rows are marked apart.
            unread = [] if scores.sum().isfinite() else segments.row[~scores.isfinite().flatten(1).all(1)].tolist()
            states: list[State] = []
            if rows[0] == self._open_row:
                first = Segments.of(lengths[:1], device)
                states.append(network.active.update(scores[: lengths[0]], first, self._carried))
                scores, segments = scores[lengths[0] :], Segments.of(lengths[1:], device)
                unread += [0] if np.isnan(logits[self._open_row]).any() else []
            if len(segments):
                states.append(network.active.update(scores, segments))
            logits[rows] = torch.cat([network.logits(state) for state in states]).cpu().numpy()
            logits[[rows[at] for at in set(unread)]] = np.nan
            self.has_tokens[rows] = True
            self._open_row, self._carried = rows[-1], tuple(part[-1:] for part in states[-1])


def score_stream(network: Architecture, scaler: Scaler, pieces: Iterable[tuple[int, Tensor]], count: int) -> np.ndarray:
    """The `RowLogits.logits` of these pieces."""
    found = RowLogits(network, scaler, count)
    found.add(pieces)
    return found.logits


def scaled_chunks(
    pieces: Iterable[tuple[int, Tensor]], scaler: Scaler, device: torch.device
) -> Iterator[tuple[Tensor, list[int], list[int]]]:
    """Scaled tokens, with the rows they belong to and how many each has. The buffer is reused."""
    width = len(scaler.scale)
    size = chunk_tokens(width, device)
    buffer = torch.empty(0)
    parts: list[Tensor] = []
    lengths: dict[int, int] = {}
    used = 0

    def flush() -> tuple[Tensor, list[int], list[int]]:
        nonlocal buffer
        given = {part.dtype for part in parts}
        dtype = working_dtype(reduce(torch.promote_types, given), device)
        if buffer.dtype != dtype or not len(buffer):
            buffer = torch.empty(rounded_up(used), width, dtype=dtype, device=device)
        if len(buffer) < used:
            buffer = buffer.new_empty(size, width)
        # Gathering straight into the buffer spares fresh memory, which costs more than the copy.
        in_place = given == {dtype} and buffer.is_cpu and all(part.is_cpu for part in parts)
        x = parts[0] if len(parts) == 1 else torch.cat(parts, out=buffer[:used] if in_place else None)
        scaler(x.to(device, dtype), out=buffer[:used])
        buffer[used : rounded_up(used)] = 0
        return buffer[: rounded_up(used)], list(lengths), list(lengths.values())

    for row, piece in pieces:
        if piece.shape[1] != width:
            raise ProbelineError(f"The probe reads activations of width {width}, but these have {piece.shape[1]}.")
        at, total = 0, piece.shape[0]
        while at < total:
            take = min(total - at, size - used)
            parts.append(piece if take == total else piece[at : at + take])
            lengths[row] = lengths.get(row, 0) + take
            at, used = at + take, used + take
            if used == size:
                yield flush()
                parts, lengths, used = [], {}, 0
    if used:
        yield flush()


class Stream:
    """One growing sequence. Its state has the same size after a million tokens as after one."""

    def __init__(self, network: Architecture, scaler: Scaler) -> None:
        self._network, self._scaler = network, scaler
        self.state: State | None = None

    @torch.no_grad()
    def push(self, activations: Tensor) -> float:
        """Add `[tokens, width]` or `[width]`, and return the logit of everything so far."""
        x, device = torch.atleast_2d(torch.as_tensor(activations)), self._network.bias.device
        if x.ndim != 2 or not len(x) or x.shape[1] != len(self._scaler.scale):
            raise ProbelineError(f"Push [tokens, {len(self._scaler.scale)}] activations, not {list(x.shape)}.")
        scores = self._network.token_scores(self._scaler(x.to(device, working_dtype(x.dtype, device))))
        if not scores.sum().isfinite():
            raise ProbelineError("These activations are not finite, so the sequence cannot be scored.")
        self.state = self._network.active.update(scores, Segments.of([len(x)], device), self.state)
        return float(self._network.logits(self.state).mean())


class Trace(NamedTuple):
    running: np.ndarray
    """`[tokens]`: the logit of the row up to and including each token."""
    local: np.ndarray
    """`[tokens]`: the logit if each token, or the window that ends in it, were all that the pool saw."""
    winners: np.ndarray
    """For each head of each member, the token at which its winning window ends. Empty unless the pool is a maximum."""


@torch.no_grad()
def trace_row(network: Architecture, scaler: Scaler, pieces: Iterable[Tensor]) -> Trace:
    aggregation, device = network.active, network.bias.device
    state, parts, peaks, places, done = None, [], [], [], 0
    for x, _, lengths in scaled_chunks(((0, torch.as_tensor(piece)) for piece in pieces), scaler, device):
        scores = network.token_scores(x)[: lengths[0]]
        if not scores.sum().isfinite():
            raise ProbelineError("These activations are not finite, so the row cannot be scored.")
        pooled = aggregation.running(scores, state), aggregation.local(scores, state)
        parts.append(torch.stack([(network.readout(each) + network.bias).mean(1) for each in pooled]).cpu())
        peak, place = pooled[1].flatten(1).max(0)
        peaks.append(peak)
        places.append(place + done)
        done += len(scores)
        state = aggregation.update(scores, Segments.of(lengths, device), state)
    if not parts:
        raise ProbelineError("This row has no tokens, so it cannot be scored.")
    running, local = torch.cat(parts, dim=1).numpy()
    winners = torch.stack(places).gather(0, torch.stack(peaks).argmax(0, keepdim=True))[0].cpu().numpy()
    return Trace(running, local, winners if isinstance(aggregation, Max) else winners[:0])
