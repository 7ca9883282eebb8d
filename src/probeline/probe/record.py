"""Everything that a probe file says beside its weights."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import FiniteFloat, PositiveInt

from probeline._util.errors import ProbelineError
from probeline.activations.source import Source
from probeline.llm.judge import NoVerdict
from probeline.llm.question import Question
from probeline.metrics import ErrorWeights
from probeline.metrics.thresholds import FALLBACK_FPR, MIN_RECALL

ThresholdRule = Literal[
    "default weights", "given weights", "given threshold", "fallback", "promise", "search objective"
]


@dataclass(frozen=True)
class Policy:
    """The probe flags logits from `high` and clears those up to `low`. A judge decides in between.

    It holds no endpoint and no key: a probe file is shared, and must not be able to send text anywhere.
    """

    low: FiniteFloat | None
    """None if the probe clears nothing."""
    high: FiniteFloat | None
    """None if the probe flags nothing."""
    no_verdict: NoVerdict = "flag"
    """Whether a deferred row that gets no verdict is flagged, or left to the probe's threshold."""
    question: Question | None = None
    llm: str | None = None
    """The name of the judge that the band was fitted with."""

    def __post_init__(self) -> None:
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ProbelineError(f"A policy's low ({self.low}) cannot lie above its high ({self.high}).")

    def settles(self, logit: float) -> bool | None:
        """Whether the probe flags this logit, or None if it defers."""
        if self.high is not None and logit >= self.high:
            return True
        return False if self.low is not None and logit <= self.low else None


@dataclass(frozen=True)
class SeedResult:
    """How one seed does by itself on the validation rows."""

    seed: int
    threshold: FiniteFloat
    validation_error: FiniteFloat


@dataclass(frozen=True)
class Promise:
    """On traffic like its `rows` calibration rows, the false-positive rate is at most `max_fpr`."""

    max_fpr: float
    confidence: float
    rows: int


@dataclass(frozen=True)
class Reference:
    """Each token's own logit when the model with these `weights` reads these `ids` of a fixed text."""

    weights: str
    ids: tuple[int, ...]
    logits: tuple[FiniteFloat, ...]


@dataclass(frozen=True, kw_only=True)
class OperatingPoint:
    """The rule that set a threshold, and its mistakes on the validation or calibration rows."""

    rule: ThresholdRule
    misses: int
    positives: int
    false_alarms: int
    negatives: int

    @property
    def catches_little(self) -> bool:
        return self.positives - self.misses < MIN_RECALL * self.positives

    def __str__(self) -> str:
        counts = ("misses", self.misses, self.positives), ("false alarms", self.false_alarms, self.negatives)
        text = ", ".join(f"{name} {count / of:.1%} ({count:,} of {of:,})" for name, count, of in counts if of)
        if self.rule == "fallback":
            return f"{text}, set at {FALLBACK_FPR:.0%} false alarms as the default weights would flag next to nothing"
        return f"{text}, so it flags next to nothing" if self.catches_little else text


@dataclass(frozen=True, kw_only=True)
class ModelChange:
    """What a probe lost when `calibrate` moved it to another model, on the rows of that calibration.

    What needs the old model is None if that was not at hand. An AUROC is None unless the rows have both classes.
    """

    old_weights: str
    """The old model's `Source.weights`."""
    before: OperatingPoint | None = None
    """The old threshold on the old model."""
    unchanged: OperatingPoint
    """The old threshold on the new model."""
    auroc_before: float | None = None
    auroc_after: float | None = None
    correlation: float | None = None
    """Pearson's, between the logits on the two models."""
    mean_shift: float | None = None
    """The mean of each row's new logit minus its old one."""
    same_decision: float | None = None
    """The share of rows that the moved probe decides as the old one did on the old model."""


@dataclass(frozen=True, kw_only=True)
class ProbeRecord:
    format: Literal["probeline-probe"] = "probeline-probe"
    version: Literal[1, 2] = 2
    name: str | None = None
    """The name given to `train`, or else the label column that was named, or else the stem of the first file."""
    named_after_file: bool = False
    label_column: str | None = None
    """The column that held its labels, if one was named."""
    positive: str | None = None
    """The value in that column that meant 1, if one was named."""
    source: Source
    width: PositiveInt
    architecture: str
    options: dict[str, Any]
    threshold: FiniteFloat
    """A row is flagged when its logit is at or above this."""
    peak_threshold: FiniteFloat | None = None
    """Set if the probe was trained on responses: the threshold for the running logit's peak over a response."""
    operating_point: OperatingPoint | None = None
    peak_operating_point: OperatingPoint | None = None
    """The same for `peak_threshold`."""
    promise: Promise | None = None
    policy: Policy | None = None
    model_change: ModelChange | None = None
    """Set if its last calibration moved it from another model."""
    weights: ErrorWeights = field(default_factory=ErrorWeights)
    validation_error: FiniteFloat | None = None
    seeds: tuple[SeedResult, ...]
    """The seeds whose weights the file holds."""
    members: tuple[int, ...]
    """Positions in `seeds`. The probe's logit is the mean of theirs."""
    training: dict[str, Any] = field(default_factory=dict)
    reference: Reference | None = None
    """What `probeline vllm` checks its activations against."""

    @property
    def current_reference(self) -> Reference | None:
        """The reference, unless the probe has been moved to another model since."""
        return self.reference if self.reference and self.reference.weights == self.source.weights else None

    @property
    def chosen_name(self) -> str | None:
        """The name, unless it came from a file."""
        return None if self.named_after_file else self.name


def record_facts(record: ProbeRecord) -> dict[str, object]:
    """What a model card and `info` say about a probe, each under its title."""
    source, promise, weights, error = record.source, record.promise, record.weights, record.validation_error
    facts = {
        "name": record.name,
        "model": source,
        "revision": source.revision,
        "moved from": record.model_change and f"the model with weights {record.model_change.old_weights[:8]}",
        "layers": ", ".join(map(str, source.layers)),
        "roles read": ", ".join(source.roles or ["all"]),
        "architecture": ", ".join([record.architecture, *(f"{key} {value}" for key, value in record.options.items())]),
        "flags a logit from": f"{record.threshold:.4f}",
        "on the rows that set the threshold": record.operating_point,
        "a live monitor reads": "prompts" if record.peak_threshold is None else "prompts and responses",
        "live, flags a logit from": None if record.peak_threshold is None else f"{record.peak_threshold:.4f}",
        "live, on the same rows": record.peak_operating_point,
        "weighted error on validation rows": None if error is None else f"{error:.2%}",
        "error weights": ", ".join(f"{name} {value:g}" for name, value in vars(weights).items()),
        "false alarms": promise
        and f"at most {100 * promise.max_fpr:g}% with {promise.confidence:.0%} confidence, from {promise.rows:,} rows",
        "cascade": record.policy and "defers uncertain rows to a judge",
        "training rows": record.training.get("train_rows"),
        "validation rows": record.training.get("validation_rows"),
        "recipe": record.training.get("recipe"),
        "probeline version": record.training.get("probeline"),
    }
    return {title: value for title, value in facts.items() if value is not None}
