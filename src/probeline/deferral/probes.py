"""Making a scores table with a probe, and putting the chosen band into that probe."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from probeline._util.cluster import mapper_for
from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig
from probeline._util.progress import log
from probeline.data import Columns, Row, fingerprint, held_out, prepare_splits, seen_hashes
from probeline.data.families import families_of
from probeline.deferral.decide import NOTHING_TO_READ
from probeline.deferral.results import Cascade
from probeline.evaluation.probes import scored
from probeline.llm.judge import Judge, JudgeVerdict
from probeline.llm.judge_set import verdicts_on
from probeline.llm.question import Question
from probeline.probe.labels import open_for_probe
from probeline.probe.probe import Probe
from probeline.probe.record import Policy


def parameter_count(probe: Probe) -> int:
    return sum(each.numel() for each in probe.network.take(probe.record.members).parameters())


def scores_table(
    probe: Probe, data: Any, judge: Judge, compute: ComputeConfig, columns: Columns, model: str | None
) -> tuple[list[dict[str, Any]], list[Row]]:
    """The table, and its validation rows."""

    with open_for_probe(probe, data, columns, "required") as given, mapper_for(compute.ray) as mapper:
        validation, test = _splits(given.rows, set(probe.seen.tolist()))
        if len({row.label for row in validation}) < 2:
            raise ProbelineError("The validation rows hold one class. Fitting a band needs both.")
        rows = [*validation, *test]
        scores = scored("", probe, given, rows, compute, model, mapper)
    # A row with nothing to read is never deferred, and never flagged.
    (asked,) = verdicts_on(list(compress(rows, scores.tokens)), {"": judge}).values()
    answers = iter(asked)
    verdicts = [next(answers) if tokens else JudgeVerdict(0, reason=NOTHING_TO_READ.reason) for tokens in scores.tokens]
    lines = [
        {name: getattr(row, name) for name in ("id", "split", "dataset", "kind", "group", "label")}
        | {"logit": float(logit), "tokens": int(tokens), "judge": verdict.flagged}
        | {name: getattr(verdict, name) for name in ("probability", "reason", "input_tokens", "output_tokens")}
        for row, logit, tokens, verdict in zip(rows, scores.logits, scores.tokens, verdicts, strict=True)
    ]
    return lines, validation


def _splits(rows: Sequence[Row], seen: set[int]) -> tuple[list[Row], list[Row]]:
    """Validation and test rows. Rows that trained the probe have logits too good to fit a band on."""
    if not any(row.split == "validation" for row in rows):
        known = seen <= set(seen_hashes(rows).tolist())
        dealt = prepare_splits(rows) if known else []
        if known and seen >= {fingerprint(row) for row in dealt if row.split != "test"}:
            rows = dealt  # the probe's own data, which splits as it did in training
        else:
            log.info("No row is marked validation, so the band is fitted on the rows that are new to the probe.")
            try:
                new = held_out([replace(row, split=None) for row in rows if row.split != "test"], seen)
            except ProbelineError as error:
                raise ProbelineError("A band needs rows marked validation, or rows new to the probe.") from error
            rows = [*(replace(row, split="validation") for row in new), *(row for row in rows if row.split == "test")]
    test = held_out(rows, seen) if any(row.split == "test" for row in rows) else []
    trained = {at for family in families_of(rows) if any(rows[n].split == "train" for n in family) for at in family}
    marked = [at for at, row in enumerate(rows) if row.split == "validation"]
    validation = [rows[at] for at in marked if at not in trained]
    if leaked := len(marked) - len(validation):
        log.warning("Left out %d validation rows that share a text, group or conversation with training rows.", leaked)
    return validation, test


def with_probe(
    result: Cascade, probe: Probe, question: Question | None, llm: str | None, fitted: Sequence[Row]
) -> Cascade:

    chosen, record, notes = result.chosen, probe.record, result.notes
    if chosen == result.probe_alone:
        return replace(result, probe=replace(probe, record=replace(record, policy=None)))
    if record.promise:
        notes += ("The probe's promised false-positive rate was for its threshold, and does not hold for this band.",)
    record = replace(record, policy=Policy(chosen.low, chosen.high, result.no_verdict, question, llm), promise=None)
    seen = np.union1d(probe.seen, seen_hashes(fitted))
    return replace(result, notes=notes, probe=replace(probe, record=record, seen=seen))
