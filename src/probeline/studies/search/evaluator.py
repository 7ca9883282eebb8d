"""Measuring candidates. They train in other processes and return logits, and never see the measured rows' labels."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from probeline._util.hardware import pick_device
from probeline._util.jobs import Mapper
from probeline._util.progress import log
from probeline.activations.store.store import Store
from probeline.architectures import build
from probeline.data import Row
from probeline.data.splits import validation_thirds
from probeline.metrics import ErrorWeights
from probeline.studies.search.conditions import KNOWN, LEFT_OUT, SHIFTED, Shifter, left_out_groups
from probeline.studies.search.config import SearchConfig, TrialLimits
from probeline.studies.search.jobs import CandidateJob, TrialJob
from probeline.studies.search.objective import Objective, with_long_rows
from probeline.studies.search.process import JobResult, Runner
from probeline.studies.search.sandbox import in_hash_order, sandbox_copy
from probeline.studies.search.trials import Candidate, Trial, TrialFailed, failed_trial
from probeline.training.config import TrainConfig
from probeline.training.fitting import augmented_for

MOST_WORKERS, FEW_NEGATIVES = 4, 200


Flags = dict[tuple[bool, str | None, str], bool]
"""Whether a candidate flags each row: by whether its source was left out of training, its source, and its key."""


@dataclass(frozen=True)
class Condition:
    """Rows on which one error is measured."""

    name: str
    rows: Sequence[Row]
    objective: Objective

    def flagged(self, flags: Flags) -> np.ndarray:
        return np.array([flags[self.name == LEFT_OUT, row.dataset, row.key] for row in self.rows])


class Evaluator:
    def __init__(
        self,
        store: Store,
        settings: SearchConfig,
        budget: TrialLimits,
        scratch: Path,
        device: str | None = None,
        mapper: Mapper = map,
        shifter: Shifter | None = None,
    ) -> None:
        """`store` holds the train and validation rows. Copies for sandboxes go in `scratch`."""
        self.store, self.settings, self.budget, self.scratch, self.device = store, settings, budget, scratch, device
        on_cpu = pick_device(device).type == "cpu"
        self.workers = budget.workers or (min(MOST_WORKERS, torch.get_num_threads()) if on_cpu else 1)
        self._mapper, self._runner = mapper, Runner(budget, self.workers)
        self.width = next(store.read(0)).shape[1]
        usual = sum(each.numel() for each in build("attention", [0], self.width).parameters())
        self.max_parameters = budget.max_parameters or 4 * usual
        weights = None if settings.weights == ErrorWeights() else settings.weights
        self.training = TrainConfig(seed=settings.seed, weights=weights)
        """What `train` would use."""

        for_threshold, *parts = validation_thirds(store.rows, settings.seed)
        if (fewest := min(sum(not row.label for row in part) for part in parts)) < FEW_NEGATIVES:
            log.warning(
                "A third of the validation rows has only %d negatives, so only a large gain over the default can be "
                "told from noise.",
                fewest,
            )
        self._fitted = store.select([*(row for row in store.rows if row.split == "train"), *for_threshold])
        self._groups = left_out_groups(self._fitted.rows, parts)
        # Extracted here, the augmented rows wait in the cache, and cost no candidate its time or memory.
        for fitted in (store, *map(self._without, [set(), *self._groups])):
            augmented_for(fitted, self.training, device, mapper)
        left_out = set[str | None]().union(*self._groups)
        stores = {KNOWN: [with_long_rows(store.select(part), settings) for part in parts]}
        if shifter:
            stores[SHIFTED] = [
                shifter(part, self._fitted.rows, 2 * settings.seed + at) for at, part in enumerate(parts)
            ]
        if left_out:
            stores[LEFT_OUT] = [store.select([row for row in part if row.dataset in left_out]) for part in parts]
        self.fitness, self.held_out = (
            [
                Condition(name, each[at].rows, Objective(each[at].rows, each[at].lengths, settings))
                for name, each in stores.items()
            ]
            for at in (0, 1)
        )
        # The second store was made later, so it knows the shards of both.
        self._scored = {name: two.select(in_hash_order([*one.rows, *two.rows])) for name, (one, two) in stores.items()}
        log.info("Candidates are measured on: %s.", ", ".join(stores))

    def __call__(self, candidates: Sequence[Candidate]) -> Iterator[Trial]:
        """Each candidate's trial, as it ends."""
        # Every candidate gets the same seeds, which lowers the noise in their differences.
        for candidate, flags, (parameters, seconds) in self.flags(candidates, self.settings.seed, self.settings.seeds):
            if isinstance(flags, TrialFailed):
                yield failed_trial(candidate, flags, seconds)
                continue
            known = self.fitness[0]
            rates = known.objective.rates(known.flagged(flags))
            rates |= {f"error on {each.name}": self.error([each], flags) for each in self.fitness}
            fitness, held_out = (self.error(conditions, flags) for conditions in (self.fitness, self.held_out))
            yield Trial(candidate, fitness, held_out, rates, parameters, round(seconds, 2))

    @staticmethod
    def error(conditions: Sequence[Condition], flags: Flags) -> float:
        return float(np.mean([each.objective.error(each.flagged(flags)) for each in conditions]))

    def flags(
        self, candidates: Sequence[Candidate], seed: int, seeds: int | None = None
    ) -> Iterator[tuple[Candidate, Flags | TrialFailed, tuple[int | None, float]]]:
        """Train each candidate on all sources, and without each group. Its parameters and seconds come last."""
        training, groups = replace(self.training, seed=seed, seeds=seeds), [set[str](), *self._groups]
        jobs = {each.number: [self._job(each, training, group) for group in groups] for each in candidates}
        done: dict[int, tuple[JobResult | TrialFailed, float]] = {}
        for job, outcome, seconds in self.run([job for own in jobs.values() for job in own]):
            done[id(job)] = outcome, seconds
            if not all(id(each) in done for each in jobs[job.candidate.number]):
                continue
            outcomes, times = zip(*(done.pop(id(each)) for each in jobs[job.candidate.number]), strict=True)
            try:
                flags = {key: flag for pair in zip(groups, outcomes, strict=True) for key, flag in self._read(*pair)}
            except TrialFailed as failure:
                yield job.candidate, failure, (None, sum(times))
            else:
                yield job.candidate, flags, (outcomes[0].parameters, sum(times))

    def run(self, jobs: Sequence[CandidateJob]) -> Iterable[tuple[CandidateJob, JobResult | TrialFailed, float]]:
        if self._mapper is not map:
            for job, (outcome, seconds) in zip(jobs, self._mapper(self._runner, jobs), strict=True):
                yield job, outcome, seconds
            return
        pool = ThreadPoolExecutor(self.workers)
        futures = {pool.submit(self._runner, job): job for job in jobs}
        try:
            for future in as_completed(futures):
                yield futures[future], *future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            if not all(future.done() for future in futures):
                self.close()

    def close(self) -> None:
        self._runner.close()

    @cached_property
    def _copies(self) -> tuple[Store, dict[str, Store]]:
        scored = {
            name: sandbox_copy(store, self.scratch / f"scored-{at}", labels=False)
            for at, (name, store) in enumerate(self._scored.items())
        }
        return sandbox_copy(self._fitted, self.scratch / "train", labels=True), scored

    def _without(self, left_out: set[str]) -> Store:
        return self._fitted.select([row for row in self._fitted.rows if row.dataset not in left_out])

    def _job(self, candidate: Candidate, training: TrainConfig, left_out: set[str]) -> TrialJob:
        fitted, scored = (self._fitted, self._scored) if candidate.text is None else self._copies
        fitted = fitted.select([row for row in fitted.rows if row.dataset not in left_out])
        device = self.device if candidate.text is None else "cpu"
        stores = _scored_by(left_out, scored)
        return TrialJob(candidate, training, fitted, stores, device, self.settings, self.max_parameters)

    def _read(
        self, left_out: set[str], outcome: JobResult | TrialFailed
    ) -> Iterator[tuple[tuple[bool, str | None, str], bool]]:
        if isinstance(outcome, TrialFailed):
            raise outcome
        rows = [row for store in _scored_by(left_out, self._scored) for row in store.rows]
        for row, margin in zip(rows, outcome.checked_logits(len(rows)).tolist(), strict=True):
            if not left_out or row.dataset in left_out:
                yield (bool(left_out), row.dataset, row.key), margin >= 0


def _scored_by(left_out: set[str], stores: dict[str, Store]) -> list[Store]:
    """What a probe scores that was trained without these sources, or on all."""
    return [store for name, store in stores.items() if (name == LEFT_OUT) == bool(left_out)]
