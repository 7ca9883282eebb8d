"""Making sure that a loaded model is the one that a probe was trained on."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors
import torch

from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig
from probeline.activations.model.model_files import WEIGHT_FILES, locate
from probeline.activations.source import Source, relocate


def checked_folder(model: Any, source: Source) -> Path:
    """The folder of `model`, whose files must be those of `source`."""
    name = str(model.name_or_path)
    if not name:
        raise ProbelineError("The model must come from from_pretrained, so that its files can be checked.")
    found = relocate(
        replace(source, model=name, revision=source.revision if name == source.model else None), ComputeConfig()
    )
    source.require(found, "The probe", "the loaded model")
    folder = locate(name, found.revision)[0]
    if changed := _first_change(model, folder):
        raise ProbelineError(
            f"The probe is for {source}, but the loaded model has other values in {changed}. "
            "Load the probe's revision, and leave its weights as they are."
        )
    return folder


def _first_change(model: Any, folder: Path) -> str | None:
    """A model does not say its revision, or whether it was tuned since, so the top of each weight is compared."""
    weights = {name: each for name, each in model.named_parameters() if each.ndim and not each.is_meta}
    for path in folder.glob(WEIGHT_FILES[0]):
        with safetensors.safe_open(path, "pt") as file:
            for name in sorted(weights.keys() & file.keys()):
                stored, held = file.get_slice(name), weights[name].detach()
                # Quantised weights have another type or shape.
                if held.is_floating_point() and held.itemsize > 1 and list(held.shape) == stored.get_shape():
                    top = stored[:1].to(held.dtype)
                    if not torch.allclose(top, held[:1].cpu(), rtol=0.01, atol=1e-6):
                        return str(name)
    return None
