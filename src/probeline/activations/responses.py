"""Sampling the model's own responses to rows that end in a prompt."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from probeline._util import files
from probeline._util.errors import ProbelineError, some
from probeline._util.progress import log, progress
from probeline.activations.config import GenerateConfig
from probeline.activations.extractor import extractor_for
from probeline.activations.model.loading import load_tokenizer, load_whole
from probeline.activations.model.model_files import digest
from probeline.activations.model.sampling import Sampler, Sampling, end_tokens, left_padded
from probeline.activations.source import Source, tokeniser_for
from probeline.activations.store.store import require_usable
from probeline.activations.tokens import ID
from probeline.data import Message, Row

KEPT = ".responses"
"""A store's folder of finished batches, from which an interrupted run resumes."""
BATCH_ROWS, BATCH_TOKENS = 32, 1 << 14


class Draw(NamedTuple):
    key: str
    """A hash of everything that decides the response."""
    prompt: np.ndarray


class SampledResponse(NamedTuple):
    text: str
    cut_off: bool
    ids: Sequence[int] = ()
    """Stores of format 1 did not keep them."""


def with_responses(
    rows: Sequence[Row], source: Source, settings: GenerateConfig, store: Path, device: str | None
) -> list[Row]:
    """The rows, with sampled responses for those that do not end in one."""
    require_usable(store, source)

    def key(row: Row, sample: int) -> str:
        facts = source.weights, source.template, settings.max_new_tokens, settings.temperature, settings.seed
        return digest(json.dumps([*facts, row.key, sample]).encode())

    found = _kept(store / KEPT)
    if source.rendering == "plain":
        # A store of format 1 keeps each response under its flattened prompt.
        rows = [flat if key(flat := row.flattened(), 0) in found else row for row in rows]
    asking = [row for row in rows if row.messages[-1].role != "assistant"]
    if not asking:
        raise ProbelineError("Every row already ends in a response, so there is nothing to generate.")
    folder = extractor_for(source, device).folder
    tokenizer = load_tokenizer(folder, str(source.model))
    tokenised = tokeniser_for(source, folder, tokenizer)(asking)
    prompts = {row.key: each.table[:, ID] for row, each in zip(asking, tokenised, strict=True)}
    if long := [row.id for row in asking if len(prompts[row.key]) + settings.max_new_tokens > (source.window or 0)]:
        raise ProbelineError(
            f"Rows {some(long)} and {settings.max_new_tokens:,} new tokens do not fit in {source.window:,}. "
            "Shorten them, or lower --max-new-tokens."
        )

    draws = {key(row, sample): prompts[row.key] for row in asking for sample in range(settings.samples)}
    if missing := [Draw(*each) for each in draws.items() if each[0] not in found]:
        model = load_whole(folder, str(source.model), getattr(torch, str(source.dtype)), device)
        files.private_folder(store)
        found |= _generate(model, tokenizer, missing, settings, store / KEPT)

    answered = []
    for row in rows:
        if row.key not in prompts:
            answered.append(row)
            continue
        for sample in range(settings.samples):
            text, cut_off, ids = found[key(row, sample)]
            reply = Message("assistant", text, sampled_ids=tuple(ids))
            new = replace(row, messages=(*row.messages, reply), extra={**row.extra, "cut_off": cut_off})
            # Responses to one prompt are not independent, so they stay in one split.
            several = {"id": f"{row.id}/{sample}", "group": row.group or row.key} if settings.samples > 1 else {}
            answered.append(replace(new, **several))  # type: ignore[arg-type]
    if cut := sum(found[each].cut_off for each in draws):
        log.info("%d of %d responses reached --max-new-tokens. Their column cut_off says so.", cut, len(draws))
    return answered


def _kept(folder: Path) -> dict[str, SampledResponse]:
    found: dict[str, SampledResponse] = {}
    for path in sorted(folder.glob("*.json")):
        try:
            found |= {key: SampledResponse(*saved) for key, saved in json.loads(path.read_bytes()).items()}
        except (ValueError, TypeError, AttributeError) as error:
            raise ProbelineError(f"{path} is damaged. Delete it and extract again.") from error
    return found


def _generate(
    model: Any, tokenizer: Any, draws: list[Draw], settings: GenerateConfig, folder: Path
) -> dict[str, SampledResponse]:
    from transformers import GenerationConfig

    ends = end_tokens(model, tokenizer)
    # The model's own defaults, such as a repetition penalty, would change the distribution.
    model.generation_config = GenerationConfig(
        eos_token_id=ends or None,
        pad_token_id=ends[0] if ends else 0,
        min_new_tokens=1,
        max_new_tokens=settings.max_new_tokens,
    )
    draws = sorted(draws, key=lambda draw: -len(draw.prompt))
    found: dict[str, SampledResponse] = {}
    with progress("Generating", len(draws)) as advance:
        while draws:
            width = len(draws[0].prompt)
            count = min(BATCH_ROWS, max(1, BATCH_TOKENS // (width + settings.max_new_tokens)))
            batch, draws = draws[:count], draws[count:]
            sampler = Sampler([Sampling(int(draw.key[:15], 16), settings.temperature) for draw in batch])
            inputs = left_padded([draw.prompt for draw in batch], 0, model.device)
            output = model.generate(**inputs, logits_processor=[_refuse_nan, sampler])
            done = {}
            for draw, tokens in zip(batch, output[:, width:].tolist(), strict=True):
                length = next((at for at, token in enumerate(tokens) if token in ends), len(tokens))
                text = tokenizer.backend_tokenizer.decode(tokens[:length], skip_special_tokens=False)
                done[draw.key] = SampledResponse(text, length == len(tokens), tokens[:length])
            files.write(folder / f"{batch[0].key}.json", json.dumps(done))
            found |= done
            advance(len(batch))
    return found


def _refuse_nan(_ids: Tensor, logits: Tensor) -> Tensor:
    if logits.isnan().any():
        raise ProbelineError("The model's output is not finite. Check its weights, or try --dtype float32.")
    return logits
