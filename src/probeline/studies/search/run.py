"""The search loop: try the starting points, propose candidates in rounds, and test the best or else the default."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial

from probeline._util import files
from probeline._util.cluster import mapper_for
from probeline._util.options import ComputeConfig
from probeline._util.progress import log
from probeline.activations.config import ActivationConfig
from probeline.activations.dataset import Dataset, roles_of, source_of
from probeline.data import prepare_splits, seen_hashes
from probeline.data.splits import validation_thirds
from probeline.llm.client import Client
from probeline.studies.search import evolution, space
from probeline.studies.search.conditions import SHIFTS, shifter_for
from probeline.studies.search.config import SearchConfig, TrialLimits, WriterConfig
from probeline.studies.search.confirmation import confirm
from probeline.studies.search.evaluator import Evaluator
from probeline.studies.search.evolution import Evolution
from probeline.studies.search.final_fit import finish
from probeline.studies.search.results import LeaderboardWriter, Search, TestResult, conclude_search
from probeline.studies.search.trials import Candidate, Proposer, hash_rows, open_trials
from probeline.training.config import TrainConfig
from probeline.training.fitting import with_text
from probeline.training.recipes import recipe_for

ROUND = 8
"""Candidates are proposed this many at a time, or one for each worker if that is more."""


def run_search(
    given: Dataset,
    output: files.PathLike,
    settings: SearchConfig,
    budget: TrialLimits,
    writer: Client | None,
    writer_config: WriterConfig,
    activation: ActivationConfig,
    compute: ComputeConfig,
    write_leaderboard: LeaderboardWriter,
) -> Search:
    """Start or resume the search in `output`. It evolves code with `writer`, and without one uses Optuna."""
    with ExitStack() as stack:
        rows = prepare_splits(given.rows, roles=roles_of(given, activation))
        validation_thirds(rows, settings.seed)  # Whatever can be refused is refused before the long part.
        source = source_of(given, activation, compute)
        same = {name: value for name, value in asdict(settings).items() if name != "trials"}
        method = "evolution" if writer else "Optuna"
        mapper = stack.enter_context(mapper_for(compute.ray))
        shifter = shifter_for(rows, source, compute, activation.model, mapper)
        same["shifts"] = SHIFTS.shifts if shifter else ()
        same["recipe"] = asdict(recipe_for(TrainConfig()))
        identity = {"method": method, "rows": hash_rows(rows), "activations": source.key, **same}
        trial_store = stack.enter_context(open_trials(output, identity))
        scratch, path = trial_store.folder / ".copies", trial_store.folder / "best.probe"
        shutil.rmtree(scratch, ignore_errors=True)
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)

        fitted = [row for row in rows if row.split != "test"]
        store = with_text(given.stored(fitted, source, compute, mapper, allow_empty=True))
        evaluator = Evaluator(store, settings, budget, scratch, compute.device, mapper, shifter)
        stack.callback(evaluator.close)
        starts = space.starting_points()
        trial_store.run_missing(range(len(starts)), ROUND, lambda numbers, _: evaluator([starts[at] for at in numbers]))
        numbers = range(len(starts), len(starts) + settings.trials)
        trial_store.run_missing(numbers, max(ROUND, evaluator.workers), _proposer(evaluator, writer, writer_config))
        if writer:
            log.info("%s: %s.", writer.name, writer.usage)

        def test(candidates: Sequence[Candidate]) -> list[TestResult]:
            held = [row for row in rows if row.split == "test"]
            tested = given.stored(held, source, compute, mapper, allow_empty=True)
            return finish(candidates, evaluator, tested, path, seen_hashes(fitted))

        return conclude_search(trial_store, path, test, write_leaderboard, partial(confirm, evaluator))


def _proposer(evaluator: Evaluator, writer: Client | None, writer_config: WriterConfig) -> Proposer:
    seed = evaluator.settings.seed
    if writer is None:
        return lambda numbers, history: evaluator(space.propose(numbers, history, seed))
    limits = {"seconds": evaluator.budget.time_limit, "parameters": evaluator.max_parameters}
    task = evolution.ARCHITECTURE.format(width=evaluator.width, **limits)
    return Evolution(writer, task, evolution.ATTENTION, "python", evaluator, writer_config.writer_tokens, seed)
