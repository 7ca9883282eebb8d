"""The evaluations of probes of several concepts. They stand side by side, and are never ranked."""

from dataclasses import dataclass
from typing import Any

from probeline.evaluation.formatting import decimal, decimals, percent, text_table, visible, wrap
from probeline.evaluation.results import Evaluation, MethodResult

SUMMARY = ("concept", "probe", "rows", "positives", "misses", "false alarms", "AUROC", "95% interval", "baseline")


@dataclass(frozen=True)
class ConceptEvaluations:
    """`print` it for tables; `to_dict` gives JSON."""

    concepts: dict[str, Evaluation]
    """By label column."""

    @property
    def probes(self) -> tuple[MethodResult, ...]:
        return tuple(probe for each in self.concepts.values() for probe in each.probes)

    def to_dict(self) -> dict[str, Any]:
        concepts = {name: each.to_dict() for name, each in self.concepts.items()}
        probes = [probe | {"concept": name} for name, each in concepts.items() for probe in each["probes"]]
        return {"probes": probes, "concepts": concepts}

    def summary_lines(self) -> list[list[str]]:
        """The cells under `SUMMARY`, for each concept's chosen probe. Rates are over all its rows, pooled."""
        lines = []
        for name, each in self.concepts.items():
            probe, positive = each.chosen, each.ground_truth.labels
            flagged = probe.scores.flagged
            rates = [
                percent(wrong.mean() if len(wrong) else None, 1) for wrong in (~flagged[positive], flagged[~positive])
            ]
            ranking = (
                decimal(probe.auroc),
                decimals(probe.auroc_interval),
                decimal(each.baseline.auroc if each.baseline else None),
            )
            lines.append([name, probe.name, f"{len(positive):,}", f"{positive.sum():,}", *rates, *ranking])
        return lines

    def __str__(self) -> str:
        about = (
            "Each concept has its own labels, so the lines are not rivals. The baseline is the AUROC of word counts."
        )
        parts = [f"== {visible(name)} ==\n\n{each}" for name, each in self.concepts.items()]
        return "\n\n".join(
            [*parts, "== All concepts ==", text_table(SUMMARY, self.summary_lines(), words=2), wrap(about)]
        )
