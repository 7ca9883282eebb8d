"""One probe scoring many growing sequences from their hidden states, in any engine."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probeline._util.errors import ProbelineError
from probeline.activations.tokens import ROLE, ROLES, Tokens
from probeline.monitor.release import Reading
from probeline.nn import State
from probeline.nn.segments import Segments, ranges
from probeline.probe.probe import Probe
from probeline.probe.scoring import working_dtype

RESPONSE_TOKENS_AT_ONCE = 32
"""Each response token is pooled as a prefix of its own, which costs the square of this."""


@dataclass
class Verdict:
    """One probe's scores for one sequence so far."""

    prompt_logit: float | None = None
    """None if the prompt has no text from the probe's roles."""
    peak: float | None = None
    """The highest running logit from the end of the prompt on."""
    alarm: int | None = None
    """How many response tokens came before the alarm."""

    @property
    def flagged(self) -> bool:
        return self.alarm is not None

    @property
    def nothing_to_read(self) -> bool:
        """The sequence has had no text from the probe's roles, so it has no score and is not flagged."""
        return self.peak is None


@dataclass(eq=False)
class Track:
    """One probe's state for one sequence. Its size does not grow with the response."""

    prompt: int
    """The prompt's length."""
    read: np.ndarray
    """The prompt's positions that are still to be read, ascending."""
    verdict: Verdict
    seen: int = 0
    """Every position below this has been counted."""
    reasoning: int | None = None
    """How many response tokens are reasoning, from a `ReasoningCounter`. A watch that `splits_response` needs it."""
    state: State | None = None
    logit: float | None = None
    failed: bool = False
    """An activation or a logit was not finite. The verdict is void, and the engine must fail the sequence."""

    def reading(self) -> Reading:
        verdict = self.verdict
        return Reading(verdict.prompt_logit, verdict.peak, verdict.alarm, self.seen - self.prompt, self.failed)


class Span(NamedTuple):
    """`hidden[at : at + length]` holds the track's positions from `position` on."""

    track: Track
    position: int
    at: int
    length: int


class _Part(NamedTuple):
    track: Track
    picks: np.ndarray
    """Places in `hidden`."""
    end: int


class Watch:
    """Takes hidden states with `push`, and updates the verdict of each sequence's `Track`."""

    def __init__(self, probe: Probe, device: torch.device) -> None:
        record = probe.record
        self.source, self._device = record.source, device
        self.network, self._scaler = probe.parts(device)
        self.threshold = record.threshold if record.peak_threshold is None else record.peak_threshold
        self.reads_response = record.peak_threshold is not None and self.source.reads_replies
        # The plain rendering gives all of a reply the assistant's role.
        roles = self.source.roles if self.source.rendering == "native" else None
        self._reads_reasoning = roles is None or "reasoning" in roles
        self.splits_response = self.reads_response and self._reads_reasoning != (roles is None or "assistant" in roles)
        """It reads a response's reasoning or the rest, but not both."""

    def positions(self, tokens: Tokens) -> np.ndarray:
        """The positions that the probe reads. `tokens` come from a `Tokeniser` without roles, so probes share them."""
        read, roles = tokens.read, self.source.roles
        return read if roles is None else read[np.isin(tokens.table[read, ROLE], list(map(ROLES.index, roles)))]

    def start(self, prompt: Tokens) -> Track:
        """Begin a sequence."""
        length = len(prompt.table)
        if length > (self.source.window or length):
            raise ProbelineError(f"it has {length:,} tokens, and the probe reads {self.source.window:,}. Shorten it")
        return Track(length, self.positions(prompt), Verdict())

    def push(self, hidden: Tensor, spans: Sequence[Span]) -> None:
        """Read accepted tokens from `[tokens, width]`, one span per track. A position that comes again is skipped."""
        self.pool(lambda places: self.token_scores(self._take(hidden, places)), spans)

    @torch.inference_mode()
    def token_scores(self, hidden: Tensor) -> Tensor:
        """`[tokens, members, channels]`. Each token's scores depend on its own activation alone."""
        return self.network.token_scores(
            self._scaler(hidden.to(self._device, working_dtype(hidden.dtype, self._device)))
        )

    @torch.inference_mode()
    def pool(self, scores_at: Callable[[np.ndarray], Tensor], spans: Sequence[Span]) -> None:
        """As `push`, for an engine that keeps token scores. `scores_at` gives them for places in the spans."""
        for track, position, _, _ in spans:
            if position > track.seen and (self.reads_response or track.seen < track.prompt):
                raise ProbelineError(f"Positions {track.seen} to {position - 1} never reached the probe.")
        while parts := [part for span in spans if (part := self._next(span))]:
            fresh = [part for part in parts if len(part.picks) and part.track.state is None]
            begun = [part for part in parts if len(part.picks) and part.track.state is not None]
            for group in filter(None, (fresh, begun)):
                self._read(scores_at(np.concatenate([part.picks for part in group])), group)
            for track, picks, end in parts:
                if end == track.prompt and not track.failed:
                    track.verdict.prompt_logit = track.logit
                    self._update_verdict(track, [] if track.logit is None else [track.logit], 0)
                track.seen, track.read = end, track.read[len(picks) :].copy()

    def _next(self, span: Span) -> _Part | None:
        """What a span has left of the prompt, or else its next few response tokens."""
        track, shift, end = span.track, span.at - span.position, span.position + span.length
        if track.seen >= end:
            return None
        if track.seen < track.prompt:
            end = min(end, track.prompt)
            return _Part(track, track.read[: track.read.searchsorted(end)] + shift, end)
        if not self.reads_response:
            return None
        end = min(end, track.seen + RESPONSE_TOKENS_AT_ONCE)
        if self.splits_response:
            if track.reasoning is None:
                raise ProbelineError("The probe was not told which tokens of the response are reasoning.")
            reasoning = track.seen < track.prompt + track.reasoning
            end = min(end, track.prompt + track.reasoning) if reasoning else end
            if reasoning != self._reads_reasoning:
                return _Part(track, np.arange(0), end)
        return _Part(track, np.arange(track.seen + shift, end + shift), end)

    def _read(self, scores: Tensor, parts: list[_Part]) -> None:
        """One update gives every running logit: each prefix of a part's response tokens is a row of its own."""
        sizes = np.array([len(part.picks) for part in parts])
        counts = np.where([part.end > part.track.prompt for part in parts], sizes, 1)
        owners, lengths = np.repeat(np.arange(len(parts)), counts), ranges(sizes - counts + 1, counts)
        scores = self._take(self._finite(scores, parts), ranges((sizes.cumsum() - sizes)[owners], lengths))
        before = None
        if states := [part.track.state for part in parts if part.track.state is not None]:
            before = tuple(self._take(torch.cat(each), owners) for each in zip(*states, strict=True))
        after = self.network.active.update(scores, Segments.of(lengths, self._device), before)
        logits, ends = self.network.logits(after).mean(1).tolist(), counts.cumsum()
        kept = zip(*(self._take(each, ends - 1).split(1) for each in after), strict=True)
        for (track, _, _), state, count, end in zip(parts, kept, counts.tolist(), ends.tolist(), strict=True):
            track.state, track.logit = state, logits[end - 1]
            # NaN reaches no threshold, and so would pass.
            track.failed |= not all(map(math.isfinite, logits[end - count : end]))
            if track.seen >= track.prompt:
                self._update_verdict(track, logits[end - count : end], track.seen - track.prompt)

    @staticmethod
    def _finite(scores: Tensor, parts: list[_Part]) -> Tensor:
        if scores.sum().isfinite():
            return scores
        # A maximum would pass over NaN, so such sequences are marked apart.
        for part, own in zip(parts, scores.split([len(part.picks) for part in parts]), strict=True):
            part.track.failed |= not own.sum().isfinite()
        return scores.nan_to_num(0, 0, 0)

    def _update_verdict(self, track: Track, running: list[float], first: int) -> None:
        verdict = track.verdict
        for at, logit in enumerate(running, first):
            if not math.isfinite(logit):
                return
            verdict.peak = logit if verdict.peak is None else max(logit, verdict.peak)
            if verdict.alarm is None and logit >= self.threshold:
                verdict.alarm = at

    @staticmethod
    def _take(tensor: Tensor, places: np.ndarray) -> Tensor:
        return tensor.index_select(0, torch.from_numpy(places).to(tensor.device))
