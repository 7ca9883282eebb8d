"""Scoring rows with a probe."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from probeline._util.cluster import mapper_for
from probeline._util.errors import ProbelineError
from probeline._util.hardware import pick_device
from probeline._util.options import ComputeConfig, parse_options
from probeline.activations.dataset import stream_data
from probeline.activations.importers import arrays
from probeline.activations.store import cache
from probeline.api.options import Data, ScoreKwargs
from probeline.data import Columns, Row, rows_for_arrays
from probeline.data.readers.containers import container_of
from probeline.data.readers.sources import is_folder
from probeline.deferral.batch import decide_all, log_decisions
from probeline.deferral.decide import Decision, DeferralConfig, judge_for
from probeline.llm.config import LLMConfig
from probeline.llm.judge import Judge
from probeline.probe.loading import ProbeLike, as_probe
from probeline.probe.probe import Probe
from probeline.probe.scorer import Scorer

FILE_NAME = re.compile(r"[^\n\0]{1,1000}")


@dataclass(frozen=True)
class Score:
    id: str | int
    logit: float
    probability: float
    flagged: bool


@dataclass(frozen=True)
class DecidedScore(Decision, Score):
    """The score of a probe with a cascade policy, which also says who decided."""


def score(
    probe: ProbeLike,
    data: Data | None = None,
    *,
    text: str | None = None,
    model: str | None = None,
    **options: Unpack[ScoreKwargs],
) -> list[Score]:
    """Score every row. Labels are ignored, and only a judge's replies are written to disk.

    Args:
        probe: A probe, or the path of its file.
        data: Rows, a store or arrays. A bare string is one text, unless it names a data file or a folder, so pass
            untrusted text as `text` or in a list.
        text: One text to score instead of `data`.
        model: Where the probe's model is now, if it has moved.
        **options: The fields of `ComputeConfig`, `Columns`, `LLMConfig` and `DeferralConfig`.

    Returns:
        One score for each row, in input order.

    Example:
        >>> print(probeline.score("my.probe", text="My knee clicks. Should I worry?")[0].flagged)
    """
    return list(iter_scores(probe, data, text=text, model=model, **options))


def iter_scores(
    probe: ProbeLike,
    data: Data | None = None,
    *,
    text: str | None = None,
    model: str | None = None,
    **options: Unpack[ScoreKwargs],
) -> Iterator[Score]:
    """Like `score`, but read the rows a batch at a time and yield their scores, so that memory stays flat.

    Args:
        probe: A probe, or the path of its file.
        data: As for `score`. `Path("-")` is standard input, whose rows are scored as they arrive.
        text: One text to score instead of `data`.
        model: Where the probe's model is now, if it has moved.
        **options: The fields of `ComputeConfig`, `Columns`, `LLMConfig` and `DeferralConfig`.

    Returns:
        An iterator with one score for each row, in input order. A bad row raises once it is read.

    Example:
        >>> flagged = [each.id for each in probeline.iter_scores("my.probe", "rows.jsonl") if each.flagged]
    """
    compute, columns, llm, deferral = parse_options(options, ComputeConfig, Columns, LLMConfig, DeferralConfig)
    probe = as_probe(probe)
    if (data is None) == (text is None):
        raise ProbelineError("Give either data or --text to score.")
    judge = judge_for(probe.record.policy, llm, deferral)
    if text is not None or (isinstance(data, str) and not _names_data(data)):
        data = [data if text is None else text]
    return _scores(probe, _logits(probe, data, columns, compute, model), judge, deferral)


def _scores(
    probe: Probe, batches: Iterator[tuple[list[Row], np.ndarray]], judge: Judge | None, deferral: DeferralConfig
) -> Iterator[Score]:
    decided_by: Counter[str] = Counter()
    for rows, logits in batches:
        mean = logits.mean(1)
        probabilities = np.exp(-np.logaddexp(0, -mean))
        scores = [
            Score(row.id, logit, probability, logit >= probe.threshold)
            for row, logit, probability in zip(rows, mean.tolist(), probabilities.tolist(), strict=True)
        ]
        if probe.record.policy is None:
            yield from scores
            continue
        decisions = decide_all(probe, rows, mean.tolist(), judge, deferral.no_verdict)
        for each, decision in zip(scores, decisions, strict=True):
            decided_by[decision.decided_by] += 1
            yield DecidedScore(**vars(each) | vars(decision))
    if decided_by:
        log_decisions(decided_by, judge)


def _logits(
    probe: Probe, data: Any, columns: Columns, compute: ComputeConfig, model: str | None
) -> Iterator[tuple[list[Row], np.ndarray]]:
    if arrays.is_arrays(data):
        tensors = arrays.as_rows(data)
        rows = rows_for_arrays(len(tensors))
        yield rows, probe.seed_logits(enumerate(tensors), rows, pick_device(compute.device))
        return
    given, batches = stream_data(data, columns)
    source = given.source_for(probe.record.source, compute, model and str(model))
    shards = cache.existing(source) if given.store is None else given.store.shards
    with mapper_for(compute.ray) as mapper:
        yield from Scorer(probe, source, shards, compute.device).stream(batches, mapper)


def _names_data(string: str) -> bool:
    return bool(FILE_NAME.fullmatch(string) and (container_of(Path(string)) or is_folder(Path(string))))
