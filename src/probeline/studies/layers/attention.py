"""Whether the tokens that a probe scores highly are those that the model attends to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn

from probeline._util.errors import ProbelineError
from probeline._util.hardware import pick_device
from probeline._util.progress import progress
from probeline.activations.extractor import extractor_for
from probeline.activations.model.loading import load_blocks
from probeline.activations.model.model_files import read_config
from probeline.activations.source import Source
from probeline.activations.tokens import ID
from probeline.evaluation.estimates import Estimate
from probeline.studies.layers.corpus import Corpus

LONGEST = 2048
"""Attention weights take memory by the square of a row's length, so longer rows are left out."""


@dataclass(frozen=True)
class Correlation:
    layer: int
    block: int
    """The block whose attention was read: the one that reads the layer, or else the last."""
    by_label: dict[int, Estimate]
    """The mean over groups of Spearman's correlation within each tested row."""
    rows: int
    skipped: int
    """Rows that are too long, or have too few different values to rank."""


def attention_correlation(corpus: Corpus, layer: int, logits: np.ndarray, device: str | None) -> Correlation:
    source, plan = corpus.store.source, corpus.plan
    block, received = attention_reader(source, layer, pick_device(device))
    tested, found = np.flatnonzero(plan.tested).tolist(), {}
    with progress("Reading attention", len(tested)) as advance:
        for at in tested:
            [tokens] = extractor_for(source, device).tokenise([plan.rows[at]])
            if len(tokens.table) <= min(LONGEST, source.window or LONGEST):
                share = received(tokens.table[:, ID])[tokens.read[corpus.places[at]]]
                pair = share[~np.isnan(share)], logits[corpus.span(at)][~np.isnan(share)]
                if min(len(np.unique(each)) for each in pair) > 2:
                    found[at] = stats.spearmanr(*pair).statistic
            advance(1)
    rows, values, by_label = np.array(list(found), int), np.array(list(found.values())), {}
    for label in (0, 1):
        group = np.unique(plan.group[rows[corpus.labels[rows] == label]], return_inverse=True)[1]
        if len(means := np.bincount(group, values[corpus.labels[rows] == label]) / np.bincount(group)) > 1:
            half = stats.t.ppf(0.975, len(means) - 1) * stats.sem(means)
            by_label[label] = Estimate(*np.clip(means.mean() + np.array([0, -half, half]), -1, 1).tolist())
    return Correlation(layer, block, by_label, len(rows), len(tested) - len(rows))


def attention_reader(
    source: Source, layer: int, device: torch.device
) -> tuple[int, Callable[[np.ndarray], np.ndarray]]:
    """The block, and a function from token ids to the attention that each receives from later tokens.

    That is the mean over heads, as a multiple of what even attention would give, since an early token would
    otherwise get more through its position alone. No token follows the last, so it gets NaN.
    """
    folder, name = extractor_for(source, None).folder, str(source.model)
    block = min(layer + 1, read_config(folder, name).get_text_config().num_hidden_layers)
    decoder, blocks = load_blocks(folder, name, block, getattr(torch, str(source.dtype)), device)
    decoder.set_attn_implementation("eager")
    taken: list[Tensor] = []

    def take(_module: nn.Module, _inputs: Any, output: Any) -> None:
        if isinstance(output, tuple) and len(output) > 1 and getattr(output[1], "ndim", 0) == 4:
            taken.append(output[1][0].float().mean(0))

    for module in blocks[-1].modules():
        module.register_forward_hook(take)

    @torch.no_grad()
    def received(ids: np.ndarray) -> np.ndarray:
        taken.clear()
        decoder(input_ids=torch.tensor(ids, device=device).long()[None], use_cache=False)
        if not taken:
            raise ProbelineError(f"Block {block} of {name} gives no attention weights. Leave out --attention.")
        even = torch.ones(len(ids), len(ids)).tril(-1) / torch.arange(1, len(ids) + 1)[:, None]
        return (taken[0].cpu().tril(-1).sum(0) / even.sum(0)).numpy()

    return block, received
