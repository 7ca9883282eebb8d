"""The work that runs in a candidate's process. It gives logits, and the search works out the errors."""

import base64
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch

from probeline.activations.store import Store
from probeline.hardware import pick_device
from probeline.metrics import weighted_error
from probeline.nn import Scaler
from probeline.probe import evolved, score_stream
from probeline.search import conformance
from probeline.search.objective import Objective
from probeline.search.parts import with_long_rows
from probeline.search.settings import Searching
from probeline.search.trials import Candidate
from probeline.settings import Training
from probeline.training.fitting import fit
from probeline.training.recipes import recipe_for
from probeline.training.stitching import stitched
from probeline.training.sweep import Sweep


@dataclass(frozen=True)
class Job:
    candidate: Candidate
    settings: Training
    labelled: Store
    scored: Store
    device: str | None
    patience: ClassVar[int] = 1
    """How many times the time limit it gets."""

    @property
    def untrusted(self) -> bool:
        return self.candidate.text is not None

    def run(self) -> dict[str, Any]:
        raise NotImplementedError

    def _training(self) -> Training:
        candidate = self.candidate
        arch = candidate.arch if candidate.text is None else evolved.register(candidate.text.encode())
        assert arch is not None
        return replace(
            self.settings, arch=arch, arch_options=candidate.arch_options, recipe_options=candidate.recipe_options
        )


@dataclass(frozen=True)
class Attempt(Job):
    """Train a few seeds, check them, and give each one's logits."""

    scaler: Scaler
    max_parameters: int

    def run(self) -> dict[str, Any]:
        settings = self._training()
        recipe, train = recipe_for(settings), self.labelled
        train = train.select([*train.rows, *stitched(train, recipe.long_rows, seed=settings.seed).rows])
        sweep = Sweep(train, self.scaler, settings, recipe, self.device)
        # Seven seeds, because a layer of a usual width cannot then pass for one with a seed axis.
        size = conformance.check_shape(sweep.network(range(7)), 7, self.max_parameters)
        seeds, network = sweep.run()
        tokens = torch.cat([next(self.labelled.read(at))[:100] for at in range(min(16, len(self.labelled)))])
        conformance.check_scoring(network, lambda: sweep.network(seeds), self.scaler, tokens)
        device = pick_device(self.device)
        logits = score_stream(network.to(device), self.scaler.to(device), self.scored.stream(), len(self.scored))
        return {"logits": logits.tolist(), "parameters": size}


@dataclass(frozen=True)
class Finish(Job):
    """Make a probe as `train` would, and give its file and its logits."""

    searching: Searching
    seen: np.ndarray
    """The rows' fingerprints, which a sandbox cannot work out: it gets no text."""
    patience = 5
    """It may have more seeds than an attempt, and more rows to score."""

    def run(self) -> dict[str, Any]:
        probe = replace(fit(self.labelled, self._training(), self.device), seen=self.seen)

        def logits(store: Store) -> np.ndarray:
            return probe.seed_logits(store.stream(), store.rows, pick_device(self.device)).mean(1)

        if self.searching.objective != "weighted":
            validation = self.labelled.select([row for row in self.labelled.rows if row.split == "validation"])
            store = with_long_rows(validation, self.searching)
            objective, found = Objective(store.rows, store.lengths, self.searching), logits(store)
            threshold = objective.threshold(found)
            error = weighted_error(found >= threshold, objective.labels, objective.costs)
            probe = replace(probe, record=replace(probe.record, threshold=threshold, validation_error=error))
        return {"logits": logits(self.scored)[:, None].tolist(), "probe": base64.b64encode(probe.to_bytes()).decode()}
