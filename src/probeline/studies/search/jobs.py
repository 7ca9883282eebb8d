"""The work that runs in a candidate's process: checking it, training it, and giving its logits."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from probeline._util.hardware import pick_device
from probeline.activations.store.store import Store
from probeline.architectures import Architecture, build, evolved
from probeline.metrics import weighted_error
from probeline.nn import Scaler
from probeline.probe.probe import Probe
from probeline.probe.scoring import Stream, score_stream, trace_row
from probeline.studies.search.config import SearchConfig
from probeline.studies.search.objective import Objective, with_long_rows
from probeline.studies.search.trials import Candidate, TrialFailed
from probeline.training.config import TrainConfig
from probeline.training.fitting import fit
from probeline.training.recipes import recipe_for
from probeline.training.thresholds import operating_point

LENGTHS = (1, 23, 2, 300, 11)
PIECES = (1, 1, 1, 9, 130, 158)
"""How the longest row is cut for streaming."""
TOLERANCE = 2e-3


def check_shape(network: Architecture, seeds: int, max_parameters: int) -> int:
    """The number of parameters of one seed. This needs no training."""
    for name, parameter in network.named_parameters():
        if parameter.shape[:1] != (seeds,):
            raise TrialFailed("does not conform", f"The first axis of the parameter {name} is not the seed.")
    size = sum(each.numel() for each in network.parameters()) // seeds + sum(map(torch.numel, network.buffers()))
    if size > max_parameters:
        raise TrialFailed("too large", f"It has {size:,} parameters, and --max-parameters is {max_parameters:,}.")
    return size


@torch.no_grad()
def check_scoring(network: Architecture, fresh: Callable[[], Architecture], scaler: Scaler, tokens: Tensor) -> None:
    """Check a trained network on real `tokens`. `fresh` makes an untrained one with the same seeds."""
    rows = tokens[torch.arange(sum(LENGTHS)) % len(tokens)].float().split(LENGTHS)

    def score(network: Architecture, rows: Sequence[Tensor]) -> np.ndarray:
        return score_stream(network, scaler, enumerate(rows), len(rows))

    def same(found: np.ndarray | list[Any], wanted: np.ndarray, fault: str) -> None:
        if np.shape(found) != wanted.shape or not np.allclose(found, wanted, TOLERANCE, TOLERANCE):
            raise TrialFailed("does not conform", fault)

    if not np.isfinite(packed := score(network, rows)).all():
        raise TrialFailed("not finite", "The trained network gives NaN or infinity.")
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
        raise TrialFailed("does not conform", "The aggregation's state grows with the row.")
    same(trace_row(network, scaler, [row]).running[ends - 1], prefixes, "`running` disagrees with `update`.")

    reloaded = fresh()
    reloaded.load_state_dict(network.state_dict())
    same(score(reloaded.eval(), rows), packed, "Saving and loading changes the logits.")
    broken = row.clone()
    broken[5, 0] = torch.nan
    if np.isfinite(score(network, [broken])).all():
        raise TrialFailed("does not conform", "A row with NaN in it gets a score.")


@dataclass(frozen=True)
class CandidateJob:
    """Make a probe from `labelled` as `train` would, and score the rows of `scored`."""

    candidate: Candidate
    settings: TrainConfig
    labelled: Store
    scored: Sequence[Store]
    device: str | None
    search_config: SearchConfig
    time_limit_factor: ClassVar[int] = 1
    """How many times the time limit it gets."""

    @property
    def untrusted(self) -> bool:
        return self.candidate.text is not None

    def run(self) -> dict[str, Any]:
        raise NotImplementedError

    def _training(self) -> TrainConfig:
        candidate = self.candidate
        arch = candidate.arch if candidate.text is None else evolved.register(candidate.text.encode())
        assert arch is not None
        return replace(
            self.settings, arch=arch, arch_options=candidate.arch_options, recipe_options=candidate.recipe_options
        )

    def _fit(self, settings: TrainConfig) -> Probe:
        probe = fit(self.labelled, settings, self.device)
        if self.search_config.objective == "weighted":
            return probe
        validation = self.labelled.select([row for row in self.labelled.rows if row.split == "validation"])
        store = with_long_rows(validation, self.search_config)
        objective, found = Objective(store.rows, store.lengths, self.search_config), self._logits(probe, [store])
        threshold = objective.threshold(found)
        error = weighted_error(found >= threshold, objective.labels, objective.costs)
        point = operating_point(found >= threshold, store.rows, "search objective")
        record = replace(probe.record, threshold=threshold, validation_error=error, operating_point=point)
        return replace(probe, record=record)

    def _logits(self, probe: Probe, stores: Sequence[Store]) -> np.ndarray:
        device = pick_device(self.device)
        found = [probe.seed_logits(each.stream(), each.rows, device).mean(1) for each in stores]
        return np.concatenate(found).astype(float)


@dataclass(frozen=True)
class TrialJob(CandidateJob):
    """Check the probe, and give each row's logit minus the threshold."""

    max_parameters: int

    def run(self) -> dict[str, Any]:
        settings, width = self._training(), next(self.labelled.read(0)).shape[1]

        def network(seeds: Sequence[int]) -> Architecture:
            return build(settings.arch, seeds, width, settings.arch_options, recipe_for(settings).slim)

        # Seven seeds, because a layer of a usual width cannot then pass for one with a seed axis.
        size = check_shape(network(range(7)), 7, self.max_parameters)
        probe = self._fit(settings)
        margins = self._logits(probe, self.scored) - probe.threshold
        tokens = torch.cat([next(self.labelled.read(at))[:100] for at in range(min(16, len(self.labelled)))])
        seeds = [each.seed for each in probe.record.seeds]
        check_scoring(probe.network.cpu(), lambda: network(seeds), probe.scaler.cpu(), tokens)
        return {"logits": margins.tolist(), "parameters": size}


@dataclass(frozen=True)
class FinalFitJob(CandidateJob):
    """Give the probe's file and its logits."""

    seen: np.ndarray
    """The rows' fingerprints, which a sandbox cannot work out: it gets no text."""
    time_limit_factor = 5
    """It may have more seeds than a trial, and more rows to score."""

    def run(self) -> dict[str, Any]:
        probe = replace(self._fit(self._training()), seen=self.seen)
        logits = self._logits(probe, self.scored)
        return {"logits": logits.tolist(), "probe": base64.b64encode(probe.to_bytes()).decode()}
