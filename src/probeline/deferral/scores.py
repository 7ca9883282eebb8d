"""A scores table: each row's label, logit and judge's verdict, as arrays."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from probeline._util.errors import ProbelineError
from probeline._util.progress import log
from probeline.data.labels import DECIMAL_COMMA
from probeline.data.readers.columnar import ColumnarTable, MissingColumns
from probeline.data.readers.records import path_of
from probeline.data.values import fold, show
from probeline.evaluation.ground_truth import KINDS

NO_VERDICT = -1
NEEDED = ("split", "label", "logit", "judge")
COUNTS = ("tokens", "input_tokens", "output_tokens")
OPTIONAL = ("id", "dataset", "kind", "group", *COUNTS)
VERDICTS = {
    **dict.fromkeys(("1", "1.0", "true", "yes"), 1),
    **dict.fromkeys(("0", "0.0", "false", "no"), 0),
    **dict.fromkeys(("", "nan", "null", "none", "na"), NO_VERDICT),
}


@dataclass(frozen=True, eq=False)
class ScoresTable:
    """Each field has one value for each validation or test row."""

    test: np.ndarray
    datasets: np.ndarray
    """Numbered from 0, as are the groups."""
    groups: np.ndarray
    kinds: np.ndarray
    """Positions in `KINDS`."""
    logits: np.ndarray
    verdicts: np.ndarray
    """1, 0 or `NO_VERDICT`."""
    tokens: np.ndarray
    """How many the probe read. Like the judge's counts below, 0 where the table does not say."""
    input_tokens: np.ndarray
    output_tokens: np.ndarray

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, rows: np.ndarray) -> "ScoresTable":
        return replace(self, **{each.name: getattr(self, each.name)[rows] for each in fields(self)})

    @property
    def labels(self) -> np.ndarray:
        return self.kinds == KINDS.index("positive")


def read_scores(source: Any, positive: str | None = None) -> ScoresTable:
    """The validation and test rows of a file or a table in memory. `positive` is the label that means 1."""
    try:
        table = ColumnarTable(source, NEEDED, OPTIONAL, expect=("logit",))
    except MissingColumns as error:
        raise ProbelineError(
            f"{path_of(source) or 'The table'} is not a scores table: {error}. "
            "For rows of text, run: probeline cascade PROBE DATA"
        ) from None
    table.check_ids()
    splits = table.splits()
    table.keep(kept := splits != "train")
    if (test := splits[kept] == "test").all():
        raise ProbelineError(f"{table.name} has no validation rows. The band is fitted on those, never on test rows.")

    kinds, logits = table.kinds(positive), table.numbers("logit")
    table.refuse(~np.isfinite(logits), "the logit is missing or not finite. Score the row again")
    counts, groups = {name: table.counts(name) for name in COUNTS}, table.groups()
    datasets, verdicts = table.distinct("dataset")[1], table.read("judge", _verdict)
    scores = ScoresTable(test, datasets, groups, kinds, logits, verdicts, **counts)
    if (leaked := test & np.isin(groups, groups[~test])).any():
        log.warning("Left out %d test rows that share a group with validation rows.", leaked.sum())
    return scores[~leaked]


def _verdict(value: str) -> int:
    if (word := DECIMAL_COMMA.sub("", fold(value))) not in VERDICTS:
        raise ProbelineError(f"the judge's verdict is {show(value)}. Use 0, 1, or nothing for no verdict")
    return VERDICTS[word]
