"""Sampling tokens with a seed for each row, and padding prompts into a batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import TopPLogitsWarper

LOWEST_TEMPERATURE = 1e-4
"""Below this the likeliest token is taken, because dividing by the temperature could overflow."""


class Sampling(NamedTuple):
    seed: int
    temperature: float
    top_p: float = 1.0


class Sampler:
    """A logits processor that adds Gumbel noise, after which each row's largest logit is a sample.

    Greedy search therefore serves rows with different settings, and no row's tokens depend on the rest of its batch.
    The noise is drawn on `device`. A seed gives the same noise on every machine only on the CPU.
    """

    def __init__(self, rows: Sequence[Sampling], device: torch.device | str = "cpu") -> None:
        self._rows = [(row, torch.Generator(device).manual_seed(row.seed)) for row in rows]

    def __call__(self, _ids: Any, logits: Tensor) -> Tensor:
        """`[rows, vocabulary]` to the same shape."""
        return torch.cat([_with_noise(own, *row) for own, row in zip(logits.split(1), self._rows, strict=True)])


def _with_noise(logits: Any, sampling: Sampling, generator: torch.Generator) -> Tensor:
    if sampling.temperature < LOWEST_TEMPERATURE:
        return logits
    logits = logits / sampling.temperature
    if sampling.top_p < 1:
        logits = TopPLogitsWarper(sampling.top_p)(logits, logits)  # It ignores its first argument, the token ids.
    uniform = torch.rand(logits.shape, generator=generator, device=generator.device).to(logits.device)
    return logits - (-uniform.log()).log()


def end_tokens(model: Any, tokenizer: Any) -> list[int]:
    """The tokens that end a reply, according to either the model or its tokenizer."""
    stated = model.generation_config.eos_token_id
    return sorted({tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])} - {None})


def left_padded(prompts: Sequence[np.ndarray], pad: int, device: torch.device) -> dict[str, Tensor]:
    """`input_ids` and `attention_mask` for `generate`, both `[prompts, longest prompt]`."""
    width = max(map(len, prompts))
    ids = np.stack([np.pad(prompt, (width - len(prompt), 0), constant_values=pad) for prompt in prompts])
    mask = np.arange(width, 0, -1) <= np.array([[len(prompt)] for prompt in prompts])
    return {
        "input_ids": torch.tensor(ids, device=device).long(),
        "attention_mask": torch.tensor(mask, device=device).long(),
    }
