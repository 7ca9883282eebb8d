"""Evolving a prompt against a measured error. Prompts are only text, so they need no sandbox."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from probeline import metrics
from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline.data import Row
from probeline.llm.client import Client
from probeline.llm.judge import Judge
from probeline.llm.question import Question
from probeline.llm.types import stop_at_outage
from probeline.studies.search.config import TuneConfig, WriterConfig
from probeline.studies.search.evolution import Evolution
from probeline.studies.search.results import Search, TestResult, compare_on_test, concluded
from probeline.studies.search.trials import Candidate, Trial, TrialFailed, failed_trial, journal_in
from probeline.training.thresholds import costs_of, labels_of

ROUND = 4
PromptScorer = Callable[[str], tuple[float, dict[str, float]]]
"""From a prompt to its error on some rows, and the rates behind it."""


def tune_prompt(
    start: str,
    task: str,
    measures: Sequence[PromptScorer],
    writer: Client,
    settings: TuneConfig,
    writer_config: WriterConfig,
    output: files.PathLike,
    identity: dict[str, Any],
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
                yield Trial(candidate, fitness, held_out, rates, seconds=round(time.monotonic() - began, 2))

    with journal_in(output, {**identity, "prompt": start}) as journal:
        path = journal.folder / "best.txt"

        def finish(candidates: Sequence[Candidate]) -> list[TestResult]:
            errors = [each(str(candidate.text))[0] for each in testing for candidate in candidates]
            files.write(path, str(candidates[0].text))
            return compare_on_test(candidates, errors) if testing else []

        journal.fill(range(1), 1, lambda *_: measure([Candidate(number=0, name="starting prompt", text=start)]))
        evolution = Evolution(writer, task, start, "text", measure, writer_config.writer_tokens, settings.seed)
        journal.fill(range(1, 1 + settings.trials), ROUND, evolution)
        return concluded(journal, path, finish)


def judge_error(client: Client, question: Question, rows: Sequence[Row], weights: metrics.ErrorWeights) -> PromptScorer:
    """The judge's weighted error, in which a row without a verdict counts as misjudged."""
    labels, costs = labels_of(rows), costs_of(rows, weights)

    def measure(prompt: str) -> tuple[float, dict[str, float]]:
        try:
            asked = replace(question, prompt=prompt)
        except ProbelineError as error:
            raise TrialFailed("does not conform", str(error)) from error
        verdicts = Judge(client, asked).ask_all(rows)
        stop_at_outage("judge", (each.reason for each in verdicts))
        silent = np.array([each.flagged is None for each in verdicts])
        wrong = np.array([each.flagged != label for each, label in zip(verdicts, labels, strict=True)])
        kinds = {"false alarms": labels == 0, "misses": labels == 1}
        rates = {name: float(wrong[members].mean()) for name, members in kinds.items() if members.any()}
        return min(1.0, float(costs @ wrong)), {**rates, "no verdict": float(silent.mean())}

    return measure


def rewriter_error(success: Callable[[str], float]) -> PromptScorer:
    """The share of the rewriter's tries that fail."""
    return lambda prompt: (1 - success(prompt), {})


def some_rows(rows: Sequence[Row], most: int) -> list[Row]:
    """At most `most` rows of each class, chosen by their hash."""
    ordered = sorted(rows, key=lambda row: row.key)
    return [row for label in (0, 1) for row in [each for each in ordered if each.label == label][:most]]
