"""Scoring a whole conversation with several probes, as `score` does, from the token scores that an engine gives."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from probeline._util.errors import ProbelineError
from probeline.activations.tokens import END, MESSAGE, START, Tokens, windows
from probeline.data import Row
from probeline.monitor.prompts import Tokenisers
from probeline.nn import State
from probeline.nn.segments import Segments
from probeline.serving.probes import ServedProbe

PEAK_TOKENS = 10
"""How many tokens, up to the one that scores highest, are quoted to the operator."""


class ScoringPass(NamedTuple):
    """Token ids that fit the model's context, to be run once for all `probes`."""

    ids: np.ndarray
    probes: tuple[ServedProbe, ...]
    request: str
    """The passes of one request must not keep those of another waiting."""
    cache_scope: str | None
    """A prefix may be reused only from passes of the same scope. With None, the ids are unlikely to come again."""
    settled: int
    """How many ids come before the template's closing markup. The conversation's next turn likely begins with them."""


class RowScorer(Protocol):
    """What an engine implements for moderations and guards. Windows, roles and pooling are done for it."""

    async def token_scores(self, work: ScoringPass) -> Sequence[Tensor]:
        """For each probe, `probe.watch.token_scores` of every position: `[ids, members, channels]`."""


class TokenisedRow(NamedTuple):
    """A row's tokens, and the probes that share them."""

    tokens: Tokens
    window: int
    reads: dict[ServedProbe, np.ndarray]
    """The positions that each probe reads. A probe with nothing to read is left out."""


class RowScore(NamedTuple):
    logit: float | None = None
    """None if the row has no text from the probe's roles."""
    explanation: dict[str, Any] | None = None


def tokenise_row(row: Row, probes: Sequence[ServedProbe], tokenisers: Tokenisers) -> list[TokenisedRow]:
    """One entry, unless the probes differ in a rendering or a window that matters for this row."""
    if not row.text.strip():
        return []
    structured, tokenised = any(message.has_structure for message in row.messages), {}
    groups: dict[tuple[Any, int], dict[ServedProbe, np.ndarray]] = defaultdict(dict)
    for probe in probes:
        source = probe.watch.source
        rendering = source.rendering if structured else "native"
        if rendering not in tokenised:
            [tokenised[rendering]] = tokenisers.offline[rendering]([row])
        length = len(tokenised[rendering].table)
        if len(read := probe.watch.positions(tokenised[rendering])):
            groups[rendering, min(source.window or length, length)][probe] = read
    return [TokenisedRow(tokenised[rendering], window, reads) for (rendering, window), reads in groups.items()]


async def score_row(
    row: Row,
    groups: Sequence[TokenisedRow],
    scorer: RowScorer,
    request: str,
    cache_scope: str | None = None,
    origins: Sequence[int] | None = None,
) -> dict[ServedProbe, RowScore]:
    """The scores of the probes that have something to read. With a `Submission`'s `origins` they are explained."""
    scores: dict[ServedProbe, RowScore] = {}
    for tokens, size, reads in groups:
        pools = [_RowPool(probe, read, row, tokens, origins) for probe, read in reads.items()]
        wanted = np.zeros(len(tokens.table), bool)
        wanted[np.concatenate(list(reads.values()))] = True
        read, last_content = np.flatnonzero(wanted), np.flatnonzero(tokens.table[:, MESSAGE] >= 0).max(initial=0)
        for window in windows(Tokens(tokens.table, read, tokens.opening), size):
            end = int(read[window.start + len(window.keep) - 1]) + 1
            settled = len(window.ids) - max(0, end - 1 - int(last_content))
            given = await scorer.token_scores(ScoringPass(window.ids, tuple(reads), request, cache_scope, settled))
            scores |= await asyncio.to_thread(_add_window, pools, given, end)
    return scores


def _add_window(pools: Sequence["_RowPool"], scores: Sequence[Tensor], end: int) -> dict[ServedProbe, RowScore]:
    """The scores of the probes that have read their last token in this window."""
    return {pool.probe: done for pool, own in zip(pools, scores, strict=True) if (done := pool.add(own, end))}


class _RowPool:
    """One probe's state over one row's windows. It keeps token scores only if it must explain them."""

    def __init__(
        self, probe: ServedProbe, read: np.ndarray, row: Row, tokens: Tokens, origins: Sequence[int] | None
    ) -> None:
        self.probe, self._read, self._row, self._table, self._origins = probe, read, row, tokens.table, origins
        self._network, self._done = probe.watch.network, 0
        self._state: State | None = None
        self._kept: list[Tensor] = []

    @torch.inference_mode()
    def add(self, scores: Tensor, end: int) -> RowScore | None:
        """Take a window whose last position in the row is `end - 1`."""
        device, places = self._network.bias.device, self._read[self._done : self._read.searchsorted(end)]
        if not len(places):
            return None
        scores = scores.to(device)[torch.from_numpy(places - (end - len(scores))).to(device)]
        self._state = self._network.active.update(scores, Segments.of([len(places)], device), self._state)
        logit = self._network.logits(self._state).mean()
        # A maximum would pass over NaN, so the scores are checked as well as the logit.
        if not (scores.sum() + logit).isfinite():
            raise ProbelineError(f"Row {self._row.id} has activations that are not finite, so it cannot be scored.")
        self._done += len(places)
        if self._origins is not None:
            self._kept.append(scores)
        if self._done < len(self._read):
            return None
        return RowScore(float(logit), None if self._origins is None else self._explain(np.array(self._origins)))

    def _explain(self, origins: np.ndarray) -> dict[str, Any]:
        network, scores, table = self._network, torch.cat(self._kept), self._table
        # A token of markup counts for the message before it, which is all that the model has seen by then.
        content = np.flatnonzero(table[:, MESSAGE] >= 0)
        last_words = content[np.maximum(content.searchsorted(self._read, "right") - 1, 0)]
        owners = origins[table[last_words, MESSAGE]]
        present, counts = np.unique(owners, return_counts=True)
        by_owner = scores[torch.from_numpy(np.argsort(owners, kind="stable")).to(scores.device)]
        own = network.logits(network.active.update(by_owner, Segments.of(counts, scores.device))).mean(1)
        logits = dict(zip(present.tolist(), own.tolist(), strict=True))
        # The peak is sought in the message that scores highest, and among its tokens by each one's own score.
        local = network.readout(network.active.local(scores)).mean(1).float().cpu().numpy()
        top = int(last_words[np.where(owners == present[int(own.argmax())], local, -np.inf).argmax()])
        return {
            "peak": self._place(content[content <= top][-PEAK_TOKENS:], origins),
            "message_logits": [logits.get(at) for at in range(int(origins.max()) + 1)],
        }

    def _place(self, positions: np.ndarray, origins: np.ndarray) -> dict[str, Any]:
        lines = self._table[positions]
        at = int(lines[-1, MESSAGE])
        message, lines = self._row.messages[at], lines[lines[:, MESSAGE] == at]
        start, end = int(lines[:, START].min()), int(lines[:, END].max())
        place = {"message": int(origins[at]) if origins[at] >= 0 else None, "role": message.role}
        return place | {"start": start, "end": end, "text": message.text[start:end]}
