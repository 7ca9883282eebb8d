"""Untrained probes for any model, and the offline scores that live ones must equal."""

from dataclasses import replace

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from probeline._util.options import ComputeConfig
from probeline.activations.config import ActivationConfig
from probeline.activations.extractor import extractor_for
from probeline.activations.source import identify
from probeline.activations.tokens import Window
from probeline.architectures import build
from probeline.data import read_rows
from probeline.nn import Scaler
from probeline.probe.probe import Probe
from probeline.probe.record import ProbeRecord, SeedResult

NEVER = 1e9


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def random_probe(folder, arch="rolling", threshold=NEVER, peak=None, layers=(2,), **reading):
    source = identify(ActivationConfig(model=str(folder), layers=layers, **reading), ComputeConfig(dtype="float32"))
    width = AutoConfig.from_pretrained(folder).get_text_config().hidden_size * len(layers)
    network = build(arch, [0, 1], width).eval().requires_grad_(False)
    scaler = Scaler(width)
    scaler.scale = torch.full((width,), 40.0)
    record = ProbeRecord(
        source=source,
        width=width,
        architecture=arch,
        options=network.options,
        threshold=threshold,
        peak_threshold=peak,
        seeds=(SeedResult(0, 0, 0), SeedResult(1, 0, 0)),
        members=(0, 1),
    )
    return Probe(record, network, scaler, np.zeros(1, np.int64))


def saying(*scripts):
    """Options that make each row say these tokens, the last of them for ever."""
    steps = iter(range(10**6))

    def force(_, scores):
        step = next(steps)
        chosen = torch.tensor([[script[min(step, len(script) - 1)]] for script in scripts])
        return torch.full_like(scores, -torch.inf).scatter(1, chosen, 0.0)

    return {"logits_processor": [force]}


def changed(probe, **fields):
    return replace(probe, record=replace(probe.record, **fields))


def offline(probe, conversation, response):
    """The running logit at the prompt's end and after each response token, by extraction and `trace`."""
    extractor = extractor_for(probe.record.source)
    [tokens] = extractor.tokenise(read_rows([{"messages": conversation}], labels="ignore"))
    ids = np.array([*tokens.table[:, 0], *response])
    keep = np.array([*tokens.read, *range(len(tokens.table), len(ids))])
    [(_, hidden)] = extractor.model.run([Window(ids, keep, 0)])
    return probe.trace([hidden.transpose(0, 1).flatten(1)]).running[len(tokens.read) - 1 :]
