"""The keyword options of the verbs, as types that an editor completes and mypy checks.

Each `Options` class mirrors one config dataclass, which documents the fields and holds their defaults. Each `Kwargs`
class combines those that one verb takes.
"""

from collections.abc import Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, Literal, TypedDict

from probeline._util.files import PathLike
from probeline.data import Split
from probeline.llm.judge import NoVerdict
from probeline.metrics import ErrorWeights
from probeline.studies.marking.config import Scope
from probeline.studies.stress.config import Strategy

Data = PathLike | Iterable[Any] | Sized
"""Rows (a file, a folder, a list of `Path`s, a list, a frame, an Arrow table, a `Dataset`), a store, or arrays."""
LabelValues = Iterable[Any] | None
"""One label for each array, text or conversation."""


class _OtherColumnOptions(TypedDict, total=False):
    text_column: str | None
    system_column: str | None
    response_column: str | None
    id_column: str | None
    split_column: str | None
    group_column: str | None
    dataset_column: str | None
    kind_column: str | None
    positive: str | int | None


class ColumnOptions(_OtherColumnOptions, total=False):
    label_column: str | None


class ComputeOptions(TypedDict, total=False):
    device: str | None
    dtype: Literal["bfloat16", "float32"] | None
    engine: Literal["transformers", "vllm"]
    ray: str | None


class ActivationOptions(TypedDict, total=False):
    model: str | Path | None
    revision: str | None
    layers: int | str | Sequence[int] | None
    roles: str | Sequence[str] | None
    rendering: Literal["native", "plain"] | None
    window: int | None


class GenerateOptions(TypedDict, total=False):
    generate: bool
    max_new_tokens: int
    temperature: float
    samples: int
    seed: int


class ImportOptions(TypedDict, total=False):
    table: str | Path | None
    sentences: str | Path | None
    sentences_key: str | None
    tokenizer: str | None
    file_column: str | None
    layer_key: str
    prompt_key: str
    response_key: str


class ShareOptions(TypedDict, total=False):
    about: str | None
    public: bool
    model_name: str | None
    keep_prompt: bool
    keep_fingerprints: bool


class CascadeOptions(TypedDict, total=False):
    budget: float | None
    max_cost: float | None
    prevalence: float
    call_price: float | None
    judge_parameters: float | None


class ShowOptions(TypedDict, total=False):
    sort: Literal["score", "error"]
    top: int | None
    split: Split | None
    ids: Sequence[str | int] | None
    scale: Literal["blue-orange", "red-green"]


class MarkOptions(TypedDict, total=False):
    concept: str | None
    regex: str | None
    sentences: str | Path | None
    sentences_key: str | None
    whole_sentences: bool
    graded: bool
    scope: Scope
    similarity: float
    piece: int
    answer_tokens: int


class LayersOptions(TypedDict, total=False):
    C: float
    scope: Scope
    folds: int | None
    fill_unmarked: bool
    ungraded: bool
    no_controls: bool
    attention: bool
    seed: int


class StressOptions(TypedDict, total=False):
    split: Split
    rows: int
    longest: int
    seed: int


class ShiftOptions(TypedDict, total=False):
    shifts: Sequence[str] | None
    lengths: Sequence[int]
    filler: str | Path | None


class RewriteOptions(TypedDict, total=False):
    tries: int
    turns: int
    strategy: Strategy
    rewriter: str | None
    rewriter_prompt: str | Path | None
    rater: str | None
    responder: str | None
    rewrite_tokens: int


class SearchOptions(TypedDict, total=False):
    trials: int
    objective: Literal["weighted", "max-of-rates"]
    weights: ErrorWeights | Mapping[str, float]
    seed: int
    seeds: int | None
    long_tokens: int


class WriterOptions(TypedDict, total=False):
    writer: str | None
    writer_tokens: int


class TuneOptions(TypedDict, total=False):
    trials: int
    rows: int
    seed: int
    weights: ErrorWeights | Mapping[str, float]


class TrialLimitOptions(TypedDict, total=False):
    time_limit: float
    memory_limit: float
    max_parameters: int | None
    workers: int | None


class _FitOptions(TypedDict, total=False):
    recipe: Literal["robust", "fast", "paper"]
    recipe_options: Mapping[str, float] | None
    seed: int
    seeds: int | None
    pick_layer: bool
    max_fpr: float | None
    weights: ErrorWeights | Mapping[str, float] | None
    memory: float | None


class TrainOptions(_FitOptions, total=False):
    arch: str
    arch_options: Mapping[str, float] | None


class _RequestOptions(TypedDict, total=False):
    concurrency: int
    timeout: float
    retries: int
    input_price: float | None
    output_price: float | None
    no_cache: bool


class LLMOptions(_RequestOptions, total=False):
    llm: str | None
    endpoint: str | None
    key_variable: str | None


class _AnswerOptions(TypedDict, total=False):
    piece: int | None
    answer_tokens: int | None
    structured: bool


class JudgeOptions(_AnswerOptions, total=False):
    prompt: str | Path | None
    concept: str | None


class DeferralOptions(JudgeOptions, total=False):
    no_verdict: NoVerdict | None


class PanelOptions(_RequestOptions, _AnswerOptions, total=False):
    """Those of `LLMOptions` and `JudgeOptions`, with lists for several LLMs and questions."""

    llm: str | Sequence[str] | None
    endpoint: str | Sequence[str] | None
    key_variable: str | Sequence[str] | None
    concept: str | Sequence[str] | None
    prompt: str | Path | Sequence[str | Path] | None


class ArrayColumns(TypedDict, total=False):
    """What `import_activations` takes beside the arrays: one value for each row, and the label that means 1."""

    labels: Iterable[Any] | None
    ids: Iterable[Any] | None
    splits: Iterable[Any] | None
    groups: Iterable[Any] | None
    datasets: Iterable[Any] | None
    kinds: Iterable[Any] | None
    positive: str | int | None


class ExtractKwargs(ActivationOptions, ComputeOptions, ColumnOptions, GenerateOptions, ImportOptions): ...


class TrainKwargs(TrainOptions, ActivationOptions, ComputeOptions, ColumnOptions): ...


class TrainSeveralKwargs(TrainOptions, ActivationOptions, ComputeOptions, _OtherColumnOptions): ...


class CompareKwargs(_FitOptions, ActivationOptions, ComputeOptions, ColumnOptions): ...


class CalibrateKwargs(ComputeOptions, ColumnOptions): ...


class ScoreKwargs(ComputeOptions, ColumnOptions, LLMOptions, DeferralOptions): ...


class EvaluateKwargs(PanelOptions, ComputeOptions, ColumnOptions): ...


class JudgeKwargs(PanelOptions, ColumnOptions): ...


class CascadeKwargs(CascadeOptions, LLMOptions, DeferralOptions, ComputeOptions, ColumnOptions): ...


class StressKwargs(
    StressOptions, ShiftOptions, RewriteOptions, LLMOptions, DeferralOptions, ComputeOptions, ColumnOptions
): ...


class RewriterRateKwargs(StressOptions, RewriteOptions, LLMOptions, DeferralOptions, ComputeOptions, ColumnOptions): ...


class MarkKwargs(MarkOptions, LLMOptions, ColumnOptions): ...


class LayersKwargs(LayersOptions, ActivationOptions, ComputeOptions, ColumnOptions): ...


class ShowKwargs(ShowOptions, ComputeOptions, ColumnOptions): ...


class SearchKwargs(
    SearchOptions, TrialLimitOptions, LLMOptions, WriterOptions, ActivationOptions, ComputeOptions, ColumnOptions
): ...


class TuneKwargs(
    TuneOptions, WriterOptions, LLMOptions, JudgeOptions, RewriteOptions, ComputeOptions, ColumnOptions
): ...
