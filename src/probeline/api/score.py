"""Scoring rows with a probe."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from probeline._util.cluster import mapper_for
from probeline._util.errors import ProbelineError
from probeline._util.hardware import pick_device
from probeline._util.jobs import Mapper, batched_by_size
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.progress import log, progress
from probeline.activations.extractor import extractor_for, missing_rows
from probeline.activations.importers import arrays
from probeline.activations.source import Source
from probeline.activations.store import cache
from probeline.activations.store.manifest import MANIFEST
from probeline.activations.store.shards import Shards
from probeline.activations.store.store import Store
from probeline.api.inputs import ProbeLike, as_probe, open_data
from probeline.data import Columns, Row, rows_for_arrays
from probeline.deferral.decide import Decision, DeferralConfig, decide, judge_for
from probeline.llm.config import LLMConfig
from probeline.llm.judge import Judge, NoVerdict
from probeline.probe.probe import Probe

STORED_JOB_TOKENS = 1 << 21
FRESH_JOB_CHARACTERS = 1 << 17
FILE_NAME = re.compile(r"[^\n]{1,1000}\.(jsonl|ndjson|json|csv|tsv|parquet)", re.IGNORECASE)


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
    probe: ProbeLike, data: Any = None, *, text: str | None = None, model: str | None = None, **options: Any
) -> list[Score]:
    """Score every row, in input order. Labels are ignored, and only a judge's replies are written to disk.

    `data` is rows, a store or activations. A bare string is one text, unless it names a data file or a store, so
    pass untrusted text as `text` or in a list. `model` is where the probe's model is now, if it has moved.
    `options` are the fields of `ComputeConfig` and `Columns`, and for a probe with a cascade policy `LLMConfig` and
    `DeferralConfig`.
    """
    compute, columns, llm, deferring = parse_options(options, ComputeConfig, Columns, LLMConfig, DeferralConfig)
    probe = as_probe(probe)
    if (data is None) == (text is None):
        raise ProbelineError("Give either data or --text to score.")
    judge = judge_for(probe.record.policy, llm, deferring)
    if text is not None or (isinstance(data, str) and not _names_data(data)):
        data = [data if text is None else text]
    rows: Sequence[Row]
    if arrays.is_arrays(data):
        tensors = arrays.as_rows(data)
        rows = rows_for_arrays(len(tensors))
        logits = probe.seed_logits(enumerate(tensors), rows, pick_device(compute.device))
    else:
        with open_data(data, columns, "ignore") as given, mapper_for(compute.ray) as mapper:
            rows, source = given.rows, given.source_for(probe, compute, model and str(model))
            shards = cache.existing(source) if given.store is None else given.store.shards
            logits = Scorer(probe, source, shards, compute.device).all(rows, mapper)
    mean = logits.mean(1)
    probabilities = np.exp(-np.logaddexp(0, -mean))
    scores = [
        Score(row.id, logit, probability, logit >= probe.threshold)
        for row, logit, probability in zip(rows, mean.tolist(), probabilities.tolist(), strict=True)
    ]
    if probe.record.policy is None:
        return scores
    decisions = _decisions(probe, rows, mean.tolist(), judge, deferring.no_verdict)
    return [DecidedScore(**vars(each) | vars(decision)) for each, decision in zip(scores, decisions, strict=True)]


def _decisions(
    probe: Probe, rows: Sequence[Row], logits: list[float], judge: Judge | None, no_verdict: NoVerdict | None
) -> list[Decision]:
    policy = probe.record.policy

    def one(at: int) -> Decision:
        return decide(logits[at], rows[at].messages, policy, judge, threshold=probe.threshold, no_verdict=no_verdict)

    deferred = [at for at, logit in enumerate(logits) if policy and policy.settles(logit) is None]
    asked = dict(zip(deferred, judge.client.map(one, deferred, "Judging"), strict=True)) if judge else {}
    decisions = [asked.get(at) or one(at) for at in range(len(rows))]
    by = Counter(each.decided_by for each in decisions)
    log.info("Decided by the probe: %d. By the judge: %d. No verdict: %d.", by["probe"], by["judge"], by["fallback"])
    if judge and deferred:
        log.info("%s: %s.", judge.client.name, judge.client.usage)
    return decisions


@dataclass(frozen=True)
class Scorer:
    """Scores rows from `shards` where they are stored, and straight from the model where they are not."""

    probe: Probe
    source: Source
    shards: Shards
    device: str | None
    every_seed: bool = False

    def all(self, rows: Sequence[Row], mapper: Mapper = map) -> np.ndarray:
        """`[rows, members]`, or `[rows, seeds]`."""
        places = self.shards.places
        stored = sorted(
            {row.key: row for row in rows if row.key in places}.values(), key=lambda row: places[row.key][0]
        )
        # Sorted, rows that begin alike share a job and so a forward pass.
        fresh = sorted(missing_rows(self.shards, rows), key=lambda row: row.text)
        jobs = [
            *batched_by_size(stored, lambda row: self.shards.length(row.key), STORED_JOB_TOKENS),
            *batched_by_size(fresh, lambda row: len(row.text), FRESH_JOB_CHARACTERS),
        ]
        parts = []
        with progress("Scoring", len(jobs)) as advance:
            for part in mapper(self._job, jobs):
                parts.append(part)
                advance(1)
        position = {row.key: at for at, row in enumerate(chain(stored, fresh))}
        return np.concatenate(parts)[[position[row.key] for row in rows]]

    def _job(self, rows: list[Row]) -> np.ndarray:
        stored = all(row.key in self.shards.places for row in rows)
        pieces = Store(self.source, rows, self.shards).stream() if stored else self._extracted(rows)
        return self.probe.seed_logits(pieces, rows, pick_device(self.device), every_seed=self.every_seed)

    def _extracted(self, rows: list[Row]) -> Iterator[tuple[int, Tensor]]:
        position = {row.key: at for at, row in enumerate(rows)}
        for piece in extractor_for(self.source, self.device).pieces(rows):
            yield position[piece.key], piece.hidden.transpose(0, 1).flatten(1)


def _names_data(string: str) -> bool:
    return bool(FILE_NAME.fullmatch(string)) or os.path.isfile(Path(string, MANIFEST))  # noqa: PTH113 - never raises
