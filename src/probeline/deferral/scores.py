"""A scores table as arrays: each row's label, logit and judge's verdict, and what judging it costs."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np

from probeline._util.errors import ProbelineError
from probeline._util.progress import log
from probeline.data.labels import DECIMAL_COMMA
from probeline.data.readers.columnar import ColumnarTable, MissingColumns
from probeline.data.readers.sources import source_name
from probeline.data.values import fold, show
from probeline.deferral.config import CascadeConfig
from probeline.evaluation.ground_truth import KINDS
from probeline.llm.config import LLMConfig

NO_VERDICT = -1
PER_ROWS = 1000
"""Costs are stated for this many rows of expected traffic, and not of the labelled mix of kinds."""
Unit = Literal["calls", "price", "FLOPs"]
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
            f"{source_name(source, 'The table')} is not a scores table: {error}. "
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


def traffic_shares(scores: ScoresTable, prevalence: float) -> np.ndarray | None:
    """The share of traffic that each row stands for. None if the rows lack a kind that the traffic has."""
    shares = np.zeros(len(scores))
    for kind, share in (("benign", 1 - prevalence), ("positive", prevalence)):
        if (rows := scores.kinds == KINDS.index(kind)).any():
            shares[rows] = share / rows.sum()
        elif share:
            return None
    return shares


@dataclass(frozen=True)
class Prices:
    unit: Unit
    call: float = 0
    input_token: float = 0
    output_token: float = 0
    probe_token: float = 0

    @classmethod
    def of(cls, config: CascadeConfig, llm: LLMConfig, probe_parameters: int = 0) -> "Prices":
        """The probe pays for its own weights alone: it reads activations that the model computes anyway."""
        priced = llm.cost(0, 0) is not None or config.call_price is not None
        if (size := config.judge_parameters) is not None:
            if priced:
                raise ProbelineError("Count cost either by prices or by --judge-parameters, not both.")
            return cls("FLOPs", 0, 2 * size, 2 * size, 2 * probe_parameters)
        if priced:
            return cls("price", config.call_price or 0, llm.cost(1, 0) or 0, llm.cost(0, 1) or 0)
        if config.max_cost is not None:
            raise ProbelineError("--max-cost needs --input-price, --call-price or --judge-parameters.")
        return cls("calls", 1)

    def judge_costs(self, scores: ScoresTable) -> np.ndarray:
        """What the judge costs on each row."""
        if (self.input_token or self.output_token) and not scores.input_tokens.any():
            raise ProbelineError(
                "These rows have no input_tokens, so tokens cannot be priced. Add the judge's input_tokens and "
                "output_tokens to the table, or use --call-price."
            )
        return self.call + self.input_token * scores.input_tokens + self.output_token * scores.output_tokens
