"""Settings for extraction: which activations to take, sampled responses, and imported .npz files."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from probeline._util.errors import ProbelineError
from probeline.data import TextRole

Rendering = Literal["native", "plain"]
MOST_SAMPLES = 1000


@dataclass(frozen=True, kw_only=True)
class ActivationConfig:
    """Which activations to take from a model."""

    model: str | None = None
    """A Hugging Face model name or a local folder."""
    revision: str | None = None
    """A branch, tag or commit of the model."""
    layers: tuple[int, ...] | None = None
    """Layers to read, as in 8,15. Layer k is the output of block k, and 0 the embeddings. Default: the middle one."""
    roles: tuple[TextRole, ...] | None = None
    """Read only the content of these roles, as in user,tool. Default: every token after the template's opening."""
    window: int | None = None
    """The most tokens the model sees at once. Longer rows overlap. Default: the model's context."""
    rendering: Rendering | None = None
    """native has the chat template write tools and reasoning, and plain writes them as text. Default: native."""


@dataclass(frozen=True, kw_only=True)
class GenerateConfig:
    """How the model answers rows that end in a prompt."""

    generate: bool = False
    """Sample the model's own response to each row that lacks one, and store it with its activations."""
    max_new_tokens: int = 256
    """The most tokens in a response."""
    temperature: float = 1.0
    """0 takes the likeliest token."""
    samples: int = 1
    """Responses to each prompt. They share its label and group."""
    seed: int = 0
    """The same seed gives the same responses."""

    def __post_init__(self) -> None:
        if self.max_new_tokens < 1 or not 1 <= self.samples <= MOST_SAMPLES:
            raise ProbelineError(f"--max-new-tokens must be at least 1, and --samples from 1 to {MOST_SAMPLES:,}.")
        if not 0 <= self.temperature < math.inf or (self.samples > 1 and not self.temperature):
            raise ProbelineError("--temperature cannot be negative, and must be above 0 for several --samples.")


@dataclass(frozen=True, kw_only=True)
class ImportConfig:
    """How to read a folder with one .npz file for each response."""

    table: Path | None = None
    """The CSV file, or other file of rows, with one row for each .npz file."""
    sentences: Path | None = None
    """A JSON file with the sentences to mark in each response."""
    sentences_key: str | None = None
    """The key of a response's list in that file, where it has several lists."""
    tokenizer: str | None = None
    """The tokenizer that made the token ids, as a Hugging Face name or a folder. Default: that of --model."""
    file_column: str | None = None
    """The column with each row's file name. Default: the number that ends a file's name is its row's position."""
    layer_key: str = "layer_{}"
    """The name of a layer's array, with {} for its number."""
    prompt_key: str = "prompt_token_ids"
    """The name of the prompt's token ids."""
    response_key: str = "token_ids"
    """The name of the response's token ids."""

    def __post_init__(self) -> None:
        if self.layer_key.count("{}") != 1:
            raise ProbelineError("--layer-key needs {} where the layer's number stands, as in layer_{}.")
