"""The record of what made a set of activations."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from probeline._util.errors import ProbelineError, some
from probeline._util.options import ComputeConfig
from probeline.activations.config import ActivationConfig, Rendering
from probeline.activations.model.identity import Hashes, content_hashes, file_hashes, had_hashes
from probeline.activations.model.model_files import digest, locate, read_config
from probeline.activations.tokens import Tokeniser
from probeline.data import Row, TextRole

SMALLEST_WINDOW = 32
UNSTATED_CONTEXT = 2048


@dataclass(frozen=True, kw_only=True)
class Source:
    """Imported activations have no `weights`, and `model` is then only the name that the user gave."""

    model: str | None
    layers: tuple[int, ...]
    revision: str | None = None
    weights: str | None = None
    """A hash of the files of the weights, the configuration and any adapter."""
    template: str | None = None
    """A hash of the files of the chat template and the tokenizer."""
    weights_content: str | None = None
    template_content: str | None = None
    """Hashes of what in those files decides the activations. Format 1 has none."""
    rendering: Rendering = "plain"
    roles: tuple[TextRole, ...] | None = None
    window: int | None = None
    dtype: Literal["bfloat16", "float32"] | None = None
    """The model's precision. It changes activations by rounding only, so a probe accepts either."""
    engine: Literal["transformers", "vllm"] = "transformers"
    """What ran the model. A probe accepts either, as with `dtype`."""

    def __str__(self) -> str:
        if self.weights is None:
            return f"imported activations of {self.model or 'an unnamed model'}"
        return f"{self.model} (weights {self.weights[:8]})"

    @property
    def key(self) -> str:
        """Equal for sources that give the same activations, wherever the model is kept."""
        facts = asdict(replace(self, model=None, revision=None))
        facts["weights"] = facts.pop("weights_content") or self.weights
        facts["template"] = facts.pop("template_content") or self.template
        if self.rendering == "plain":
            del facts["rendering"]
        if self.engine == "transformers":
            del facts["engine"]
        return digest(json.dumps(facts).encode())

    @property
    def reads_replies(self) -> bool:
        return self.roles is None or not {"assistant", "reasoning"}.isdisjoint(self.roles)

    def same_weights(self, other: "Source") -> bool:
        if self.weights is None:
            return other.weights is None and self.model == other.model
        return self.weights == other.weights or _equal(self.weights_content, other.weights_content)

    def same_template(self, other: "Source") -> bool:
        return self.template == other.template or _equal(self.template_content, other.template_content)

    def require_rendering(self, other: "Source", rows: Iterable[Row], mine: str, theirs: str) -> None:
        """Refuse `other` if it renders one of these rows differently. Rows of text alone are the same in both."""
        if self.rendering == other.rendering or self.weights is None:
            return
        if differing := [row.id for row in rows if row.has_structure]:
            raise ProbelineError(
                f"{mine} needs the {self.rendering} rendering of tools and reasoning, but {theirs} has the "
                f"{other.rendering} one in rows {some(differing)}. Give the rows themselves, or extract them into a "
                f"new folder with --rendering {self.rendering}."
            )

    def require(self, other: "Source", mine: str, theirs: str) -> None:
        """Refuse `other` unless it holds what this source describes. `mine` and `theirs` name the two."""
        if not self.same_weights(other):
            raise ProbelineError(f"{mine} is for {self}, but {theirs} is for {other}. Use one model for both.")
        if not self.same_template(other):
            raise ProbelineError(f"{mine} and {theirs} differ in the chat template or tokenizer of {self.model}.")
        for name in ("layers", "roles", "window"):
            wanted, found = getattr(self, name), getattr(other, name)
            if not (set(wanted) <= set(found) if name == "layers" else wanted == found):
                raise ProbelineError(
                    f"{mine} needs {name} {_shown(wanted)}, but {theirs} has {name} {_shown(found)}. "
                    f"Extract into a new folder, with the same --{name}."
                )


def identify(config: ActivationConfig, compute: ComputeConfig) -> Source:
    """Settle every default of `config`. This downloads the model if need be, but does not load it."""
    if config.model is None:
        raise ProbelineError("Rows need a model to read them. Name one with --model, or pass a store.")
    folder, name, revision = locate(config.model, config.revision)
    whole = read_config(folder, name)
    _require_decoder(whole, name)
    decoder = whole.get_text_config()
    depth = decoder.num_hidden_layers
    layers = tuple(sorted(set(config.layers or [max(1, depth // 2)])))
    if layers[0] < 0 or layers[-1] > depth:
        raise ProbelineError(f"{name} has layers 0 to {depth}, but --layers asks for {_shown(layers)}.")
    context = getattr(decoder, "max_position_embeddings", None) or getattr(decoder, "max_seq_len", None)
    window = (context or UNSTATED_CONTEXT) if config.window is None else config.window
    if not SMALLEST_WINDOW <= window <= (context or window):
        raise ProbelineError(f"--window must lie between {SMALLEST_WINDOW} and the context of {name}, {context}.")
    roles = tuple(sorted(set(config.roles))) if config.roles else None
    source = Source(model=name, revision=revision, layers=layers, roles=roles, window=window, dtype=_dtype(compute))
    return _identified(replace(source, rendering=config.rendering or "native", engine=compute.engine), folder)


def spread_layers(source: Source) -> tuple[int, ...]:
    """Candidates for a sweep: a quarter of the way up the model, and each further eighth short of the top."""
    assert source.model is not None
    depth = read_config(*locate(source.model, source.revision)[:2]).get_text_config().num_hidden_layers
    return tuple(sorted({max(1, depth * eighth // 8) for eighth in range(2, 8)}))


def relocate(source: Source, compute: ComputeConfig, model: str | None = None) -> Source:
    """`source` as it stands now in the files of its model, or of `model`."""
    if source.weights is None or source.model is None:
        raise ProbelineError(f"This probe was trained on {source}, so it scores activations and not text.")
    folder, name, revision = locate(model, None) if model else locate(source.model, source.revision)
    found = replace(source, model=name, revision=revision, dtype=_dtype(compute), engine=compute.engine)
    return _identified(found, folder)


def as_recorded(source: Source, recorded: Source) -> Source:
    """`source` with the file hashes in `recorded`, if its files have only been reformatted or added to since."""
    hashes = Hashes(str(recorded.weights), str(recorded.template))
    if source.weights is None or hashes == (source.weights, source.template):
        return source
    same = had_hashes(locate(str(source.model), source.revision)[0], hashes)
    return replace(source, **hashes._asdict()) if same else source


def verified_folder(source: Source) -> Path:
    """The model's folder on this machine, whose files must be those that `source` was made from."""
    assert source.model is not None
    folder = locate(source.model, source.revision)[0]
    found = _identified(source, folder)
    if not (source.same_weights(found) and source.same_template(found)):
        raise ProbelineError(f"The files in {folder} are not those of {source}. Use one copy of the model throughout.")
    return folder


def tokeniser_for(source: Source, folder: Path, tokenizer: Any) -> Tokeniser:
    """The tokeniser of a source whose model is in `folder`."""
    embeddings = getattr(read_config(folder, str(source.model)).get_text_config(), "vocab_size", None)
    return Tokeniser(tokenizer, source.roles, source.rendering, embeddings)


def _require_decoder(config: Any, name: str) -> None:
    from transformers.models.auto import modeling_auto as auto

    kinds = {config.model_type, config.get_text_config().model_type}
    # BERT and its relatives are listed as causal too, which they are only when set up as decoders.
    masked = config.model_type in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False)
    if config.is_encoder_decoder or masked or kinds.isdisjoint(auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES):
        raise ProbelineError(f"{name} is a {config.model_type} model. probeline reads decoder-only language models.")


def _identified(source: Source, folder: Path) -> Source:
    """`source` with the hashes of the model in `folder`. If that is its own model, the hashes of files stay."""
    recorded, found = Hashes(str(source.weights), str(source.template)), file_hashes(folder)
    if source.weights_content is not None and found == recorded:
        return source
    if source.weights is not None and source.weights_content is None and had_hashes(folder, recorded):
        found = recorded
    content = content_hashes(folder)
    return replace(source, **found._asdict(), weights_content=content.weights, template_content=content.template)


def _equal(mine: str | None, theirs: str | None) -> bool:
    return mine is not None and mine == theirs


def _dtype(compute: ComputeConfig) -> Any:
    from probeline._util.hardware import fast_dtype, pick_device

    return compute.dtype or str(fast_dtype(pick_device(compute.device))).removeprefix("torch.")


def _shown(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value or "all")
