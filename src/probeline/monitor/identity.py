"""Making sure that a loaded model is the one that a probe was trained on."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors
import torch

from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig
from probeline.activations.model.model_files import ADAPTER_CONFIG, ModelFiles, locate, model_files
from probeline.activations.source import Source, relocate

ADAPTER_SCALE = ("r", "lora_alpha", "use_rslora", "alpha_pattern")


def checked_folder(model: Any, source: Source) -> Path:
    """The folder of `model`, whose files must be those of `source`."""
    name = str(model.name_or_path)
    if not name:
        raise ProbelineError("The model must come from from_pretrained, so that its files can be checked.")
    # A model with an adapter names only its base, so the adapter is compared with the probe's own files.
    adapted = bool(getattr(model, "peft_config", None))
    named = source if adapted and not (Path(name) / ADAPTER_CONFIG).exists() else replace(source, model=name)
    found = relocate(replace(named, revision=source.revision if named.model == source.model else None), ComputeConfig())
    source.require(found, "The probe", "the loaded model")
    folder = locate(str(found.model), found.revision)[0]
    stored = model_files(folder)
    if changed := _adapter_change(model, stored) or _first_change(model, [*stored.weights, *stored.adapter_files]):
        raise ProbelineError(
            f"The probe is for {source}, but the loaded model has other values in {changed}. "
            "Load the probe's revision, and leave its weights as they are."
        )
    return folder


def _adapter_change(model: Any, stored: ModelFiles) -> str | None:
    loaded = list(getattr(model, "peft_config", {}).values())
    disabled = any(getattr(module, "disable_adapters", None) is True for module in model.modules())
    if len(loaded) != bool(stored.adapter_files) or disabled:
        return "its adapters"
    saved = json.loads(stored.adapter_files[0].read_bytes()) if loaded else {}
    return next((key for key in ADAPTER_SCALE if key in saved and saved[key] != getattr(loaded[0], key, None)), None)


def _first_change(model: Any, paths: list[Path]) -> str | None:
    """A model does not say its revision, or whether it was tuned since, so the top of each weight is compared."""
    adapters = "".join(f"|\\.{re.escape(name)}(?=\\.|$)" for name in getattr(model, "peft_config", ()))
    peft_parts = re.compile(rf"^base_model\.model\.|\.base_layer{adapters}")
    weights = {
        peft_parts.sub("", name): each for name, each in model.named_parameters() if each.ndim and not each.is_meta
    }
    for path in (path for path in paths if path.suffix == ".safetensors"):
        with safetensors.safe_open(path, "pt") as file:
            for name in sorted(file.keys()):
                stored, held = file.get_slice(name), weights.get(peft_parts.sub("", name))
                # Quantised weights have another type or shape.
                if held is None or not held.is_floating_point() or held.itemsize == 1:
                    continue
                if list(held.shape) == stored.get_shape():
                    top = stored[:1].to(held.dtype)
                    if not torch.allclose(top, held.detach()[:1].cpu(), rtol=0.01, atol=1e-6):
                        return str(name)
    return None
