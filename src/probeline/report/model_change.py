"""The table of what a probe lost when it was moved to another model."""

from probeline.evaluation.formatting import ABSENT, decimal, percent, text_table, wrap
from probeline.probe.record import OperatingPoint, ProbeRecord


def model_change_text(record: ProbeRecord) -> str:
    """Empty unless the probe's last calibration moved it."""
    if (change := record.model_change) is None:
        return ""
    stages = [
        ("old model, old threshold", change.auroc_before, change.before),
        ("new model, old threshold", change.auroc_after, change.unchanged),
        ("new model, new threshold", change.auroc_after, record.operating_point),
    ]
    lines = [[title, decimal(auroc), *_mistakes(point)] for title, auroc, point in stages if point]
    agreement = "The old model was not at hand, so what was lost is unknown."
    if change.same_decision is not None:
        agreement = (
            f"The logits on the two models have a correlation of {decimal(change.correlation)}, and moved by "
            f"{change.mean_shift:+.2f} on average. {percent(change.same_decision, 1)} of rows are decided as before."
        )
    caution = "The last line is measured on the rows that set its threshold. Run evaluate on other rows."
    return "\n\n".join([text_table(["", "AUROC", "misses", "false alarms"], lines), wrap(f"{agreement} {caution}")])


def _mistakes(point: OperatingPoint) -> list[str]:
    counts = (point.misses, point.positives), (point.false_alarms, point.negatives)
    return [f"{percent(count / of, 1)} ({count:,} of {of:,})" if of else ABSENT for count, of in counts]
