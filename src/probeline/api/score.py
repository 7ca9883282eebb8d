"""Scoring rows with a probe."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack, overload

import numpy as np

from probeline._util.cluster import mapper_for
from probeline._util.errors import ProbelineError
from probeline._util.hardware import pick_device
from probeline._util.options import ComputeConfig, parse_options
from probeline.activations.dataset import stream_data
from probeline.activations.importers import arrays
from probeline.api.options import Data, ScoreKwargs
from probeline.data import Columns, Row, rows_for_arrays
from probeline.data.readers.containers import container_of
from probeline.data.readers.sources import is_folder
from probeline.deferral.batch import decide_all, log_decisions
from probeline.deferral.decide import NOTHING_TO_READ, Decision, DeferralConfig, judges_for
from probeline.llm.config import LLMConfig
from probeline.llm.judge import Judge
from probeline.probe.loading import ProbeLike, Probes, SeveralProbes, is_one_probe, named_probes
from probeline.probe.passes import streamed_logits
from probeline.probe.probe import Probe
from probeline.probe.scorer import NO_TEXT

FILE_NAME = re.compile(r"[^\n\0]{1,1000}")


@dataclass(frozen=True)
class Score:
    id: str | int
    logit: float | None
    """None if the row has no text from the probe's roles. So too for `probability`."""
    probability: float | None
    flagged: bool

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True)
class DecidedScore(Decision, Score):
    """A score that says who decided and why: under a cascade policy, or for a row with nothing to read."""


@dataclass(frozen=True)
class CombinedScore:
    """What several probes say of one row."""

    id: str | int
    flagged: bool
    """Whether any of them flags it."""
    probes: dict[str, Score]

    def to_dict(self) -> dict[str, Any]:
        own = {
            name: {key: value for key, value in vars(each).items() if key != "id"} for name, each in self.probes.items()
        }
        return {"id": self.id, "flagged": self.flagged, "probes": own}


@overload
def score(  # type: ignore[overload-overlap]
    probe: ProbeLike,
    data: Data | None = None,
    *,
    text: str | None = None,
    model: str | None = None,
    **options: Unpack[ScoreKwargs],
) -> list[Score]: ...
@overload
def score(
    probe: SeveralProbes,
    data: Data | None = None,
    *,
    text: str | None = None,
    model: str | None = None,
    **options: Unpack[ScoreKwargs],
) -> list[CombinedScore]: ...
def score(
    probe: Probes,
    data: Data | None = None,
    *,
    text: str | None = None,
    model: str | None = None,
    **options: Unpack[ScoreKwargs],
) -> list[Any]:
    """Score every row. Labels are ignored, and only a judge's replies are written to disk.

    Args:
        probe: A probe or the path of its file. Or a list of those, or a dictionary by name: the model runs once.
        data: Rows, a store or arrays. A bare string is one text, unless it names a data file or a folder, so pass
            untrusted text as `text` or in a list.
        text: One text to score instead of `data`.
        model: Where the probe's model is now, if it has moved.
        **options: The fields of `ComputeConfig`, `Columns`, `LLMConfig` and `DeferralConfig`.

    Returns:
        One score for each row, in input order. For a list or a dictionary of probes, a `CombinedScore`.

    Example:
        >>> print(probeline.score("my.probe", text="My knee clicks. Should I worry?")[0].flagged)
    """
    return list(iter_scores(probe, data, text=text, model=model, **options))


@overload
def iter_scores(  # type: ignore[overload-overlap]
    probe: ProbeLike,
    data: Data | None = None,
    *,
    text: str | None = None,
    model: str | None = None,
    **options: Unpack[ScoreKwargs],
) -> Iterator[Score]: ...
@overload
def iter_scores(
    probe: SeveralProbes,
    data: Data | None = None,
    *,
    text: str | None = None,
    model: str | None = None,
    **options: Unpack[ScoreKwargs],
) -> Iterator[CombinedScore]: ...
def iter_scores(
    probe: Probes,
    data: Data | None = None,
    *,
    text: str | None = None,
    model: str | None = None,
    **options: Unpack[ScoreKwargs],
) -> Iterator[Any]:
    """Like `score`, but read the rows a batch at a time and yield their scores, so that memory stays flat.

    Args:
        probe: A probe or the path of its file. Or a list of those, or a dictionary by name: the model runs once.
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
    named = dict(named_probes(probe))
    if (data is None) == (text is None):
        raise ProbelineError("Give either data or --text to score.")
    probes = list(named.values())
    judges = judges_for([each.record.policy for each in probes], llm, deferral)
    if text is not None or (isinstance(data, str) and not _names_data(data)):
        data = [data if text is None else text]
    by_row = _scores(probes, _logits(probes, data, columns, compute, model), judges, deferral)
    if is_one_probe(probe):
        return (own[0] for own in by_row)
    return (
        CombinedScore(own[0].id, any(each.flagged for each in own), dict(zip(named, own, strict=True)))
        for own in by_row
    )


def _scores(
    probes: Sequence[Probe],
    batches: Iterator[tuple[list[Row], np.ndarray]],
    judges: Sequence[Judge | None],
    deferral: DeferralConfig,
) -> Iterator[tuple[Score, ...]]:
    """For each row, each probe's score."""
    counts: list[Counter[str]] = [Counter() for _ in probes]
    for rows, logits in batches:
        parts = zip(probes, logits.T, judges, counts, strict=True)
        yield from zip(*(_decided(rows, *each, deferral) for each in parts), strict=True)
    for decided_by, judge in zip(counts, judges, strict=True):
        if decided_by:
            log_decisions(decided_by, judge)


def _decided(
    rows: list[Row],
    probe: Probe,
    logits: np.ndarray,
    judge: Judge | None,
    counts: Counter[str],
    deferral: DeferralConfig,
) -> list[Score]:
    """One probe's scores. With a cascade policy, it adds to `counts` who decided."""
    probabilities = np.exp(-np.logaddexp(0, -logits))
    scores = [
        DecidedScore(row.id, None, None, **vars(NOTHING_TO_READ))
        if logit == NO_TEXT
        else Score(row.id, logit, probability, logit >= probe.threshold)
        for row, logit, probability in zip(rows, logits.tolist(), probabilities.tolist(), strict=True)
    ]
    if probe.record.policy is not None:
        read = np.flatnonzero(logits != NO_TEXT).tolist()
        decisions = decide_all(probe, [rows[at] for at in read], logits[read].tolist(), judge, deferral.no_verdict)
        for at, decision in zip(read, decisions, strict=True):
            counts[decision.decided_by] += 1
            scores[at] = DecidedScore(**vars(scores[at]) | vars(decision))
    return scores


def _logits(
    probes: Sequence[Probe], data: Any, columns: Columns, compute: ComputeConfig, model: str | None
) -> Iterator[tuple[list[Row], np.ndarray]]:
    """Each batch of rows, with its `[rows, probes]` logits."""
    if arrays.is_arrays(data):
        tensors, device = arrays.as_rows(data), pick_device(compute.device)
        rows = rows_for_arrays(len(tensors))
        yield rows, np.stack([probe.seed_logits(enumerate(tensors), rows, device).mean(1) for probe in probes], 1)
        return
    given, batches = stream_data(data, columns)
    with mapper_for(compute.ray) as mapper:
        yield from streamed_logits(probes, given, batches, compute, model and str(model), mapper)


def _names_data(string: str) -> bool:
    return bool(FILE_NAME.fullmatch(string) and (container_of(Path(string)) or is_folder(Path(string))))
