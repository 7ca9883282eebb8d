"""The figures of a sweep over layers, and their text."""

from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from probeline import metrics
from probeline._util import outputs
from probeline._util.errors import ProbelineError, some
from probeline.evaluation.estimates import Estimate, Rate
from probeline.evaluation.formatting import text_table, wrap
from probeline.metrics.ranking import token_auroc_interval
from probeline.probe.probe import Probe
from probeline.studies.layers.attention import Correlation
from probeline.studies.layers.corpus import ALL, MARKED, RANDOM, SHUFFLED

LEVELS, MEASURES = ("token", "response"), ("accuracy", "auc", "f1")
TABLE, PLOT, SUMMARY = "layers.csv", "layers.png", "summary.txt"
LOCK, SIGNATURE = ".layers.lock", b"method,layer,layers_used,"


@dataclass(frozen=True, eq=False)
class GroupedScores:
    """Scores that flag above 0, with the label and group of each."""

    scores: np.ndarray
    labels: np.ndarray
    groups: np.ndarray

    def estimates(self) -> dict[str, Estimate]:
        """Accuracy, AUC and F1, with intervals that count groups and not tokens. Empty without both classes."""
        if len(np.unique(self.labels)) < 2:
            return {}
        flagged, positive = self.scores > 0, self.labels == 1
        area = token_auroc_interval(self.scores, self.labels, self.groups)
        # F1 rises with the accuracy among everything but the true negatives, so it takes that rate's interval.
        overlap = _accuracy(*(each[flagged | positive] for each in (flagged != positive, self.groups)))
        return {
            "accuracy": _accuracy(flagged != positive, self.groups),
            "auc": Estimate(metrics.auroc(self.scores, self.labels), *area),
            "f1": Estimate(*(2 * each / (1 + each) for each in astuple(overlap))),
        }

    def gain_over(self, other: "GroupedScores") -> Estimate:
        """The difference in AUC, paired by group."""
        gain = metrics.auroc(self.scores, self.labels) - metrics.auroc(other.scores, other.labels)
        return Estimate(gain, *metrics.auroc_gain(self.scores, other.scores, self.labels, self.groups))


def token_and_response_scores(
    logits: np.ndarray, row: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> dict[str, GroupedScores]:
    """The scores by token and by response. `logits` and `row` are `[tokens]`; `labels` and `groups` are `[rows]`."""
    logits, (rows, index) = logits.astype(float), np.unique(row, return_inverse=True)
    # The logit of the mean probability, as the saved probe computes it.
    yes, no = (np.log(np.bincount(index, expit(sign * logits.clip(-60, 60)))) for sign in (1, -1))
    return {
        "token": GroupedScores(logits, labels[row], groups[row]),
        "response": GroupedScores(yes - no, labels[rows], groups[rows]),
    }


def _accuracy(wrong: np.ndarray, groups: np.ndarray) -> Estimate:
    error = Rate.of(wrong, groups)
    return Estimate(1 - error.rate, 1 - error.high, 1 - error.low)


@dataclass(frozen=True)
class MethodScores:
    """One method on the tested rows."""

    method: str
    layer: int | None
    """None for the result to report: each test row is scored at a layer that was chosen without it."""
    layers_used: list[int]
    training_tokens: int | None
    tested_tokens: int
    validation_auc: float | None
    figures: dict[str, dict[str, Estimate]]
    """By "token" or "response", then by "accuracy", "auc" or "f1"."""
    gains: dict[str, Estimate]
    """By "token" or "response": the AUC of training on marked tokens, minus this method's."""

    def record(self) -> dict[str, Any]:
        cells = {name: value for name, value in vars(self).items() if not isinstance(value, dict)}
        cells["layer"] = "chosen" if self.layer is None else self.layer
        cells["layers_used"] = " ".join(map(str, self.layers_used))
        for level in LEVELS:
            found = {**{name: self.figures[level].get(name) for name in MEASURES}, "auc_gain": self.gains.get(level)}
            for name, estimate in found.items():
                keys = (f"{level}_{name}{end}" for end in ("", "_low", "_high"))
                values = [round(each, 5) for each in astuple(estimate)] if estimate else [None] * 3
                cells.update(zip(keys, values, strict=True))
        return cells


@dataclass(frozen=True, repr=False)
class Layers:
    best: int
    """The layer whose probe has the highest token AUC on validation groups."""
    probes: dict[int, Probe]
    lines: list[MethodScores]
    validation: str
    attention: Correlation | None
    notes: list[str]

    def line(self, method: str = MARKED, layer: int | None = None) -> MethodScores:
        for each in self.lines:
            if (each.method, each.layer) == (method, layer):
                return each
        methods = some(list(dict.fromkeys(each.method for each in self.lines)), 10)
        raise ProbelineError(f"There is no line for {method!r} at layer {layer}. The methods are: {methods}.")

    def __repr__(self) -> str:
        return f"Layers({list(self.probes)}, best {self.best})"

    def __str__(self) -> str:
        chosen, marked = [each for each in self.lines if each.layer is None], self.line()
        controls = [each.method for each in chosen if each.method in (ALL, RANDOM, SHUFFLED)]
        by_layer = [
            [
                f"{layer} (best)" if layer == self.best else str(layer),
                _shown(self.line(MARKED, layer).figures["token"]["auc"]),
                *(f"{self.line(name, layer).figures['token']['auc'].value:.3f}" for name in controls),
            ]
            for layer in self.probes
        ]
        parts = [
            wrap(f"Token AUC on held-out rows, with 95% intervals by group ({self.validation}):"),
            text_table(["layer", MARKED, *controls], by_layer),
            wrap(
                f"With the layer chosen without the tested rows ({', '.join(map(str, marked.layers_used))}), from "
                f"{marked.training_tokens:,} marked tokens, on {marked.tested_tokens:,} tested ones:"
            ),
        ]
        for level in LEVELS:
            lines = [
                [
                    each.method,
                    *(_shown(each.figures[level].get(name)) for name in MEASURES),
                    _shown(each.gains.get(level), "{:+.2f} ({:+.2f}, {:+.2f})"),
                ]
                for each in chosen
            ]
            parts.append(text_table([f"by {level}", "accuracy", "AUC", "F1", "marked AUC minus this"], lines))
        if found := self.attention:
            values = "; ".join(
                f"label {label}: {_shown(found.by_label.get(label), '{:+.2f} ({:+.2f}, {:+.2f})')}" for label in (1, 0)
            )
            parts.append(
                wrap(
                    f"Spearman correlation of layer {found.layer}'s token scores with the attention received in block "
                    f"{found.block}, within {found.rows:,} rows ({found.skipped:,} left out): {values}."
                )
            )
        return "\n\n".join([*parts, *(wrap(f"Note: {note}") for note in self.notes)])


def check_sweep_folder(folder: Path, layers: list[int]) -> None:
    """Refuse to replace what no sweep wrote, or to leave earlier probes that would pass for this sweep's."""
    mine = {f"layer-{layer}.probe" for layer in layers}
    earlier = (folder / TABLE).is_file() and outputs.head(folder / TABLE).startswith(SIGNATURE)
    outputs.check_folder(folder, "a sweep", earlier=earlier, names=[TABLE, SUMMARY, PLOT, *sorted(mine)])
    if stale := sorted({path.name for path in folder.glob("layer-*.probe")} - mine):
        raise ProbelineError(f"{folder} holds {some(stale)} from another sweep. Name a new folder, or delete them.")


def _shown(estimate: Estimate | None, form: str = "{:.3f} ({:.2f}-{:.2f})") -> str:
    return form.format(*astuple(estimate)) if estimate else "-"
