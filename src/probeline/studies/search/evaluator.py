"""Measuring candidates. They train in other processes and return logits, so they never see the validation labels."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from probeline._util.hardware import pick_device
from probeline._util.jobs import Mapper
from probeline._util.progress import log
from probeline.activations.store.store import Store
from probeline.architectures import build
from probeline.data.splits import validation_thirds
from probeline.studies.search.config import SearchConfig, TrialLimits
from probeline.studies.search.jobs import CandidateJob, TrialJob
from probeline.studies.search.objective import Objective, with_long_rows
from probeline.studies.search.process import JobResult, Runner
from probeline.studies.search.sandbox import in_hash_order, sandbox_copy
from probeline.studies.search.trials import Candidate, Trial, TrialFailed, failed_trial
from probeline.training.config import TrainConfig
from probeline.training.tokenset import fit_scaler

MOST_WORKERS, FEW_NEGATIVES = 4, 200


class Evaluator:
    def __init__(
        self,
        store: Store,
        settings: SearchConfig,
        budget: TrialLimits,
        scratch: Path,
        device: str | None = None,
        mapper: Mapper = map,
    ) -> None:
        """`store` holds the train and validation rows. Copies for sandboxes go in `scratch`."""
        self.store, self.settings, self.budget, self.scratch, self.device = store, settings, budget, scratch, device
        on_cpu = pick_device(device).type == "cpu"
        self.workers = budget.workers or (min(MOST_WORKERS, torch.get_num_threads()) if on_cpu else 1)
        self._mapper, self._runner = mapper, Runner(budget, self.workers)
        self._train = store.select([row for row in store.rows if row.split == "train"])
        self._scaler = fit_scaler(self._train)
        self.width = len(self._scaler.scale)
        usual = sum(each.numel() for each in build("attention", [0], self.width).parameters())
        self.max_parameters = budget.max_parameters or 4 * usual

        short = validation_thirds(store.rows, settings.seed)
        parts = [with_long_rows(store.select(rows), settings) for rows in short]
        if (fewest := min(sum(not row.label for row in part) for part in short)) < FEW_NEGATIVES:
            log.warning(
                "A third of the validation rows has only %d negatives, so fitness is noisy and the winner may be "
                "luck. Compare it with the held-out error.",
                fewest,
            )
        self._objectives = [Objective(part.rows, part.lengths, settings) for part in parts]
        rows, places = in_hash_order([row for part in parts for row in part.rows])
        self._scored, self._places = store.select(rows), np.split(places, np.cumsum([len(part) for part in parts[:-1]]))

    def __call__(self, candidates: Sequence[Candidate]) -> Iterator[Trial]:
        """Each candidate's trial, as it ends."""
        for job, outcome, seconds in self.run([self._job(each) for each in candidates]):
            try:
                if isinstance(outcome, TrialFailed):
                    raise outcome
                trial = self._measure(job.candidate, outcome, seconds)
            except TrialFailed as failure:
                trial = failed_trial(job.candidate, failure, seconds)
            yield trial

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
    def _copies(self) -> tuple[Store, Store]:
        train = sandbox_copy(self._train, self.scratch / "train", labels=True)
        return train, sandbox_copy(self._scored, self.scratch / "exam", labels=False)

    def _job(self, candidate: Candidate) -> TrialJob:
        # Every candidate gets the same seeds, which lowers the noise in their differences.
        training = TrainConfig(seed=self.settings.seed, seeds=self.settings.seeds)
        train, scored = (self._train, self._scored) if candidate.text is None else self._copies
        device = self.device if candidate.text is None else "cpu"
        return TrialJob(candidate, training, train, scored, device, self._scaler, self.max_parameters)

    def _measure(self, candidate: Candidate, answer: JobResult, seconds: float) -> Trial:
        # A linear probe is solved exactly, and so has one seed.
        logits = answer.checked_logits(len(self._scored), range(1, self.settings.seeds + 1))
        threshold_part, fitness_part, held_out_part = self._objectives
        errors, rates = [], []
        for each in logits.T:
            cut, chosen, checked = (each[places] for places in self._places)
            threshold = threshold_part.threshold(cut)
            errors.append((fitness_part.error(chosen >= threshold), held_out_part.error(checked >= threshold)))
            rates.append(fitness_part.rates(chosen >= threshold))
        fitness, held_out = np.mean(errors, axis=0).tolist()
        means = {name: float(np.mean([each[name] for each in rates])) for name in rates[0]}
        return Trial(candidate, fitness, held_out, means, answer.parameters, round(seconds, 2))
