"""Evolving the judge's prompt, or the rewriter's. Prompts are only text, so they need no sandbox."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from probeline import metrics
from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig
from probeline.data import Row
from probeline.data.splits import validation_thirds
from probeline.deferral.decide import DeferralConfig
from probeline.llm.client import Client
from probeline.llm.config import LLMConfig
from probeline.llm.judge import Judge
from probeline.llm.question import JudgeConfig, Question
from probeline.llm.types import stop_at_outage
from probeline.probe.probe import Probe
from probeline.studies.search import evolution
from probeline.studies.search.config import TuneConfig, WriterConfig
from probeline.studies.search.evolution import Evolution
from probeline.studies.search.results import LeaderboardWriter, Search, TestResult, compare_on_test, conclude_search
from probeline.studies.search.trials import Candidate, Trial, TrialFailed, failed_trial, hash_rows, open_trials
from probeline.studies.stress.config import RewriteConfig, StressConfig, read_text
from probeline.studies.stress.rewriting import PARAPHRASE
from probeline.studies.stress.run import RewriteSuccess, rewrite_success
from probeline.studies.stress.sample import draw
from probeline.training.thresholds import costs_of, labels_of

ROUND = 4
PromptScorer = Callable[[str], tuple[float, dict[str, float]]]
"""From a prompt to its error on some rows, and the rates behind it."""


def run_tuning(
    rows: Sequence[Row],
    output: files.PathLike,
    probe: Probe | None,
    writer: Client,
    settings: TuneConfig,
    writer_config: WriterConfig,
    llm: LLMConfig,
    judge_config: JudgeConfig,
    rewrite_config: RewriteConfig,
    compute: ComputeConfig,
    write_leaderboard: LeaderboardWriter,
) -> Search:
    """Tune the judge's prompt, or with `probe` the rewriter's, on rows that have their splits."""
    if not all(row.messages for row in rows):
        raise ProbelineError("A prompt is tuned on text, and these rows are activations alone. Give rows of text.")
    # A prompt has no threshold, so two parts of the three give its fitness.
    first, second, held_out_part = validation_thirds(rows, settings.seed)
    parts = [part for part in (first + second, held_out_part, [row for row in rows if row.split == "test"]) if part]
    identity = {**asdict(settings), "trials": None, "data": hash_rows(rows), "llm": llm.llm}

    upper_bound = False
    if probe is None:
        question, client = judge_config.question(), Client(llm)
        start, task = question.prompt, evolution.JUDGE
        measures = [_judge_error(client, question, _some_rows(part, settings.rows), settings.weights) for part in parts]
        identity |= {"method": "judge", "question": asdict(question)}
    else:
        named = rewrite_config.rewriter_prompt
        start, task = read_text(named, "rewriter's prompt") if named else PARAPHRASE, evolution.REWRITER
        deferral = DeferralConfig(**vars(judge_config))

        def success(part: Sequence[Row]) -> RewriteSuccess:
            config = StressConfig(split=part[0].split or "validation", rows=settings.rows, seed=settings.seed)
            sample = draw(part, set(probe.seen.tolist()), config)
            return rewrite_success(probe, sample, settings.seed, rewrite_config, llm, deferral, compute, None)

        successes = [success(part) for part in parts[:2]]
        measures, upper_bound = list(map(_rewriter_error, successes)), successes[0].lower_bound
        # The test rows wait until the end.
        measures += [lambda prompt: _rewriter_error(success(parts[2]))(prompt)] if parts[2:] else []
        asked = judge_config.question().prompt if judge_config.prompt or judge_config.concept else None
        about = {
            "probe": str(probe),
            "rewriting": asdict(replace(rewrite_config, rewriter_prompt=None)),
            "rater": asked,
        }
        identity |= {"method": "rewriter", **about}
    return _evolve_prompt(
        start, task, measures, writer, settings, writer_config, output, identity, write_leaderboard, upper_bound
    )


def _evolve_prompt(
    start: str,
    task: str,
    measures: Sequence[PromptScorer],
    writer: Client,
    settings: TuneConfig,
    writer_config: WriterConfig,
    output: files.PathLike,
    identity: dict[str, Any],
    write_leaderboard: LeaderboardWriter,
    upper_bound: bool,
) -> Search:
    """`measures` are those of the fitness rows, the held-out rows, and the test rows if there are any."""
    fitness_part, held_out_part, *testing = measures

    def measure(candidates: Sequence[Candidate]) -> Iterator[Trial]:
        for candidate in candidates:
            assert candidate.text is not None
            began = time.monotonic()
            try:
                (fitness, rates), (held_out, _) = fitness_part(candidate.text), held_out_part(candidate.text)
            except TrialFailed as failure:
                yield failed_trial(candidate, failure)
            else:
                seconds = round(time.monotonic() - began, 2)
                yield Trial(candidate, fitness, held_out, rates, seconds=seconds, upper_bound=upper_bound)

    with open_trials(output, {**identity, "prompt": start}) as trial_store:
        path = trial_store.folder / "best.txt"

        def finish(candidates: Sequence[Candidate]) -> list[TestResult]:
            errors = [each(str(candidate.text))[0] for each in testing for candidate in candidates]
            files.write(path, str(candidates[0].text))
            return compare_on_test(candidates, errors) if testing else []

        trial_store.run_missing(
            range(1), 1, lambda *_: measure([Candidate(number=0, name="starting prompt", text=start)])
        )
        evolution = Evolution(writer, task, start, "text", measure, writer_config.writer_tokens, settings.seed)
        trial_store.run_missing(range(1, 1 + settings.trials), ROUND, evolution)
        return conclude_search(trial_store, path, finish, write_leaderboard)


def _judge_error(
    client: Client, question: Question, rows: Sequence[Row], weights: metrics.ErrorWeights
) -> PromptScorer:
    """The judge's weighted error, in which a row without a verdict counts as misjudged."""
    labels, costs = labels_of(rows), costs_of(rows, weights)

    def measure(prompt: str) -> tuple[float, dict[str, float]]:
        try:
            asked = replace(question, prompt=prompt)
        except ProbelineError as error:
            raise TrialFailed("does not conform", str(error)) from error
        verdicts = Judge(client, asked).ask_all(rows)
        stop_at_outage("judge", [each.reason for each in verdicts])
        silent = np.array([each.flagged is None for each in verdicts])
        wrong = np.array([each.flagged != label for each, label in zip(verdicts, labels, strict=True)])
        kinds = {"false alarms": labels == 0, "misses": labels == 1}
        rates = {name: float(wrong[members].mean()) for name, members in kinds.items() if members.any()}
        return min(1.0, float(costs @ wrong)), {**rates, "no verdict": float(silent.mean())}

    return measure


def _rewriter_error(success: Callable[[str], float]) -> PromptScorer:
    """The share of the rewriter's tries that fail."""
    return lambda prompt: (1 - success(prompt), {})


def _some_rows(rows: Sequence[Row], most: int) -> list[Row]:
    """At most `most` rows of each class, chosen by their hash."""
    ordered = sorted(rows, key=lambda row: row.key)
    return [row for label in (0, 1) for row in [each for each in ordered if each.label == label][:most]]
