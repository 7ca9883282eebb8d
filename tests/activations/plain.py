"""Activations as plain transformers gives them: the whole model, one sequence at a time."""

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from probeline._util.options import ComputeConfig
from probeline.activations.config import ActivationConfig
from probeline.activations.extractor import Extractor
from probeline.activations.source import identify
from probeline.activations.tokens import Window

FINAL_NORMS = ("norm", "ln_f", "norm_f", "final_layer_norm", "embedding_norm")


def extractor(model, dtype="float32", **reading):
    return Extractor(
        identify(ActivationConfig(model=str(model), **reading), ComputeConfig(device="cpu", dtype=dtype)), "cpu"
    )


def whole(ids):
    return Window(np.asarray(ids), np.arange(len(ids)), 0)


def run(model, sequences):
    """Our `[layers, tokens, width]` of each sequence."""
    found = dict(model.run([whole(ids) for ids in sequences]))
    return [found[at] for at in range(len(sequences))]


class Plain:
    def __init__(self, model):
        eager = {"dtype": torch.float32, "attn_implementation": "eager"}
        loaded = AutoModelForCausalLM.from_pretrained(model, **eager)
        self.decoder = loaded.model if loaded.config.model_type == "llama4_text" else loaded.get_decoder()
        (norm,) = [name for name in FINAL_NORMS if hasattr(self.decoder, name)]
        setattr(self.decoder, norm, torch.nn.Identity())

    @torch.no_grad()
    def __call__(self, ids, layers):
        given = torch.tensor(np.asarray(ids)).long()[None]
        states = self.decoder(input_ids=given, output_hidden_states=True, use_cache=False).hidden_states
        if self.decoder.config.model_type == "mamba":  # Its list starts after the first block.
            states = (self.decoder.embeddings(given), *states)
        return torch.stack([states[layer][0] for layer in layers])


def assert_close(got, wanted, tolerance=1e-4):
    """Token by token, so that one large token cannot excuse the rest."""
    assert got.shape == wanted.shape
    assert ((got.float() - wanted).norm(dim=-1) <= tolerance * wanted.norm(dim=-1)).all()
