"""The record of what made a set of activations."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig
from probeline.activations.config import ActivationConfig
from probeline.activations.model.model_files import digest, hashes, locate, read_config
from probeline.data import Role

SMALLEST_WINDOW = 32
UNSTATED_CONTEXT = 2048


@dataclass(frozen=True, kw_only=True)
class Source:
    """Imported activations have no `weights`, and `model` is then only the name that the user gave."""

    model: str | None
    layers: tuple[int, ...]
    revision: str | None = None
    weights: str | None = None
    """A hash of the weights and the configuration."""
    template: str | None = None
    """A hash of the chat template and the tokenizer."""
    roles: tuple[Role, ...] | None = None
    window: int | None = None
    dtype: Literal["bfloat16", "float32"] | None = None
    """The model's precision. It changes activations by rounding only, so a probe accepts either."""

    def __str__(self) -> str:
        if self.weights is None:
            return f"imported activations of {self.model or 'an unnamed model'}"
        return f"{self.model} (weights {self.weights[:8]})"

    @property
    def key(self) -> str:
        """Equal for sources that give the same activations, wherever the model is kept."""
        return digest(json.dumps(asdict(replace(self, model=None, revision=None))).encode())

    def require(self, other: "Source", mine: str, theirs: str) -> None:
        """Refuse `other` unless it holds what this source describes. `mine` and `theirs` name the two."""
        if self.weights != other.weights or (self.weights is None and self.model != other.model):
            raise ProbelineError(f"{mine} is for {self}, but {theirs} is for {other}. Use one model for both.")
        if self.template != other.template:
            raise ProbelineError(f"{mine} and {theirs} differ in the chat template or tokenizer of {self.model}.")
        for name in ("layers", "roles", "window"):
            wanted, found = getattr(self, name), getattr(other, name)
            if not (set(wanted) <= set(found) if name == "layers" else wanted == found):
                raise ProbelineError(
                    f"{mine} needs {name} {_shown(wanted)}, but {theirs} has {name} {_shown(found)}. "
                    f"Extract into a new folder, with the same --{name}."
                )


def identify(reading: ActivationConfig, compute: ComputeConfig) -> Source:
    """Settle every default of `reading`. This downloads the model if need be, but does not load it."""
    if reading.model is None:
        raise ProbelineError("Rows need a model to read them. Name one with --model, or pass a store.")
    folder, name, revision = locate(reading.model, reading.revision)
    config = read_config(folder, name)
    _require_decoder(config, name)
    config = config.get_text_config()
    depth = config.num_hidden_layers
    layers = tuple(sorted(set(reading.layers or [max(1, depth // 2)])))
    if layers[0] < 0 or layers[-1] > depth:
        raise ProbelineError(f"{name} has layers 0 to {depth}, but --layers asks for {_shown(layers)}.")
    context = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
    window = (context or UNSTATED_CONTEXT) if reading.window is None else reading.window
    if not SMALLEST_WINDOW <= window <= (context or window):
        raise ProbelineError(f"--window must lie between {SMALLEST_WINDOW} and the context of {name}, {context}.")
    roles = tuple(sorted(set(reading.roles))) if reading.roles else None
    return Source(model=name, revision=revision, layers=layers, roles=roles, window=window, **_facts(folder, compute))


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
    return replace(source, model=name, revision=revision, **_facts(folder, compute))


def verified_folder(source: Source) -> Path:
    """The model's folder on this machine, whose files must be those that `source` was made from."""
    assert source.model is not None
    folder = locate(source.model, source.revision)[0]
    if hashes(folder) != {"weights": source.weights, "template": source.template}:
        raise ProbelineError(f"The files in {folder} are not those of {source}. Use one copy of the model throughout.")
    return folder


def _require_decoder(config: Any, name: str) -> None:
    from transformers.models.auto import modeling_auto as auto

    kinds = {config.model_type, config.get_text_config().model_type}
    # BERT and its relatives are listed as causal too, which they are only when set up as decoders.
    masked = config.model_type in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False)
    if config.is_encoder_decoder or masked or kinds.isdisjoint(auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES):
        raise ProbelineError(f"{name} is a {config.model_type} model. probeline reads decoder-only language models.")


def _facts(folder: Path, compute: ComputeConfig) -> dict[str, Any]:
    from probeline._util.hardware import fast_dtype, pick_device

    dtype = compute.dtype or str(fast_dtype(pick_device(compute.device))).removeprefix("torch.")
    return {**hashes(folder), "dtype": dtype}


def _shown(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value or "all")
