"""The cost of the probe and the judge, weighted by expected traffic and not by the labelled mix of kinds."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from probeline._util.errors import ProbelineError
from probeline.deferral.config import CascadeConfig
from probeline.deferral.scores import ScoresTable
from probeline.evaluation.ground_truth import KINDS
from probeline.llm.config import LLMConfig

PER_ROWS = 1000
Unit = Literal["calls", "price", "FLOPs"]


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
