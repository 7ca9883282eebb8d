"""Statistics on logits and labels, in NumPy. A row is flagged when its logit is at or above the threshold."""

from probeline.metrics.intervals import (
    Interval,
    cascade_interval,
    group_intervals,
    judge_interval,
    rate_interval,
    wilson,
)
from probeline.metrics.ranking import auroc, auroc_gain, auroc_interval, recall_at_fpr, roc_curve
from probeline.metrics.reliability import Calibration, calibration
from probeline.metrics.seeds import SeedSummary, best_of_k, probe_interval, seed_summary
from probeline.metrics.thresholds import (
    best_threshold,
    false_alarms_allowed,
    rows_needed,
    threshold_allowing,
    threshold_for_fpr,
)
from probeline.metrics.weighted import ErrorWeights, row_costs, weighted_error

__all__ = [
    "Calibration",
    "ErrorWeights",
    "Interval",
    "SeedSummary",
    "auroc",
    "auroc_gain",
    "auroc_interval",
    "best_of_k",
    "best_threshold",
    "calibration",
    "cascade_interval",
    "false_alarms_allowed",
    "group_intervals",
    "judge_interval",
    "probe_interval",
    "rate_interval",
    "recall_at_fpr",
    "roc_curve",
    "row_costs",
    "rows_needed",
    "seed_summary",
    "threshold_allowing",
    "threshold_for_fpr",
    "weighted_error",
    "wilson",
]
