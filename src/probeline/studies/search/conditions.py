"""The conditions under which a candidate is measured: known sources, shifts, and sources left out of its training."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from probeline._util.errors import ProbelineError
from probeline._util.jobs import Mapper
from probeline._util.options import ComputeConfig
from probeline._util.progress import log
from probeline.activations.dataset import Dataset
from probeline.activations.extractor import extractor_for
from probeline.activations.source import Source
from probeline.activations.store.store import Store
from probeline.data import Row
from probeline.data.splits import FITTED
from probeline.evaluation.left_out import source_names
from probeline.studies.stress.config import ShiftConfig, StressConfig
from probeline.studies.stress.sample import draw, other_positives, shifted_rows
from probeline.studies.stress.shifts import built_in

KNOWN, SHIFTED, LEFT_OUT = "known sources", "shifts", "left-out sources"
SHIFTS = ShiftConfig(
    shifts=(
        *("middle", "dialogue-middle", "system-short", "system-long", "policy-short", "policy-long"),
        *("system-turn", "tools", "tool-result", "agent-turns"),
    ),
    lengths=(256,),
)
"""The shifts that ordinary traffic brings. Changed spelling is left out, since the model may be unable to read it."""
SHIFTED_ROWS = 12
"""Of each class, for each shift. Every shift draws its own."""
MOST_FOLDS = 3

Shifter = Callable[[Sequence[Row], Sequence[Row], int], Store]
"""From validation rows, other rows that a policy may quote, and a seed, to shifted rows with their activations."""


def shifter_for(
    rows: Sequence[Row], source: Source, compute: ComputeConfig, model: str | None, mapper: Mapper
) -> Shifter | None:
    """None, with a warning, if the model or the text is not at hand."""
    try:
        if not all(row.messages for row in rows):
            raise ProbelineError("The rows are activations without text.")
        found = Dataset(rows).source_for(source, compute, model)
    except ProbelineError as error:
        log.warning("Candidates are not measured on shifts, which need the model and the text. %s", error)
        return None
    return partial(_shifted, found, compute, mapper)


def _shifted(
    source: Source, compute: ComputeConfig, mapper: Mapper, rows: Sequence[Row], others: Sequence[Row], seed: int
) -> Store:
    tokenise, made = extractor_for(source, compute.device).tokenise, []
    shifts, examples = built_in(SHIFTS)[1:], other_positives(others, rows, seed)
    usual = [row for row in rows if len(row.text) <= StressConfig.longest]
    rows = usual if len({row.label for row in usual}) == 2 else rows
    for number, shift in enumerate(shifts, seed * len(shifts)):
        settings = StressConfig(split="validation", rows=SHIFTED_ROWS, seed=number)
        sample = replace(draw(rows, (), settings), examples=examples)
        made += shifted_rows(sample, [shift], None, settings, None, tokenise, source.roles)[1]
    return Dataset(made).stored(made, source, compute, mapper)


def left_out_groups(fitted: Sequence[Row], measured: Sequence[Sequence[Row]]) -> list[set[str]]:
    """Up to `MOST_FOLDS` groups of sources. A probe can be trained on `fitted` without each of them.

    A source takes part only if every part in `measured` has rows of it.
    """

    def trainable(without: set[str]) -> bool:
        kept = {(row.split, row.label) for row in fitted if row.dataset not in without}
        return len(kept) == 2 * len(FITTED)

    names = sorted(set.intersection(*(set(source_names(part)) for part in measured)))
    groups: list[set[str]] = []
    for name in (name for name in names if trainable({name})):
        if len(groups) < MOST_FOLDS:
            groups.append({name})
        elif roomy := [group for group in groups if trainable(group | {name})]:
            min(roomy, key=len).add(name)
    return groups
