"""Loading a model, whole or only its first blocks, with any adapter applied. And loading its tokenizer."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from probeline._util.errors import ProbelineError, some
from probeline._util.hardware import pick_device
from probeline.activations.model.model_files import loading, model_files, read_config, tokenizer_folder

SAVED_BUFFERS = ("attn.bias", "attention.bias", "masked_bias", "inv_freq", "causal_mask", "k_scale", "v_scale")
BASE_ONLY = {"subfolder": ".no-adapter"}
"""Keeps transformers from applying an adapter by itself, which would hide the weights that the base model lacks."""
UNSUPPORTED_ADAPTERS = ("num_virtual_tokens", "alora_invocation_tokens", "layer_replication")
"""An adapter with one of these settings changes the input or the depth, or needs peft's own `generate`."""


def find_blocks(model: Any, count: int) -> nn.ModuleList:
    """The decoder's list of `count` blocks, found by structure and not by name."""
    for module in model.get_decoder().modules():
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return module
    raise ProbelineError(f"Cannot find the {count} blocks of this {type(model).__name__}.")


def load_blocks(folder: Path, name: str, depth: int, dtype: torch.dtype, device_map: Any) -> tuple[Any, nn.ModuleList]:
    """The model's decoder with its first `depth` blocks, and those blocks."""
    config = read_config(folder, name)
    text_config = config.get_text_config()
    if type(config) not in transformers.MODEL_MAPPING:
        raise ProbelineError(f"{name} is part of a larger model. probeline reads decoder-only language models.")
    if model_files(folder).adapter_files:
        # An adapter names its weights within the model that has a head.
        model = _load(transformers.AutoModelForCausalLM, folder, name, dtype=dtype, device_map=device_map)
        del (blocks := find_blocks(model, text_config.num_hidden_layers))[depth:]
        return model.get_decoder().requires_grad_(False), blocks
    whole: Any = transformers.MODEL_MAPPING[type(config)]

    # The configuration keeps its full depth, because some families scale their blocks by it.
    def shortened(self: Any, *args: Any, **kwargs: Any) -> None:
        whole.__init__(self, *args, **kwargs)
        del find_blocks(self, text_config.num_hidden_layers)[depth:]

    short: Any = type(whole.__name__, (whole,), {"__init__": shortened, "__module__": whole.__module__})
    model = _load(short, folder, name, depth, config=config, dtype=dtype, device_map=device_map)
    return model.get_decoder().requires_grad_(False), find_blocks(model, depth)


def load_whole(folder: Path, name: str, dtype: torch.dtype, device: str | None) -> Any:
    """The model with its head, to generate with."""
    place = pick_device(device)
    device_map = "auto" if device is None and place.type == "cuda" else place
    return _load(transformers.AutoModelForCausalLM, folder, name, dtype=dtype, device_map=device_map)


def _load(kind: Any, folder: Path, name: str, depth: int | None = None, **options: Any) -> Any:
    """Refuses files that lack a weight, or that hold one which the loaded blocks do not use."""
    found = model_files(folder)
    with _quiet(), loading("weights", name):
        model, report = kind.from_pretrained(
            found.base, **options, trust_remote_code=False, adapter_kwargs=dict(BASE_ONLY), output_loading_info=True
        )
    missing, unused = set(report["missing_keys"]), _in_blocks(report["unexpected_keys"], model, depth)
    if found.adapter_files:
        with _quiet(), loading("adapter", name):
            settings = json.loads(found.adapter_files[0].read_bytes())
            if unsupported := [key for key in UNSUPPORTED_ADAPTERS if settings.get(key)]:
                raise ProbelineError(f"The adapter in {name} sets {unsupported[0]}, which probeline cannot apply.")
            report = model.load_adapter(str(folder)).to_dict()
        missing, unused = missing | set(report["missing_keys"]), [*unused, *report["unexpected_keys"]]
    if missing:
        raise ProbelineError(f"The files of {name} lack weights for {some(sorted(missing))}.")
    if unused:
        raise ProbelineError(
            f"The files of {name} hold weights that its configuration does not use: {some(sorted(unused), 3)}. "
            "Merge an adapter into the weights, or save it with peft's save_pretrained."
        )
    return model.eval()


def _in_blocks(keys: Iterable[str], model: Any, depth: int | None) -> list[str]:
    """The keys that lie inside the loaded blocks. Old checkpoints hold attention masks there, which are no weights."""
    blocks = find_blocks(model, depth or model.config.get_text_config().num_hidden_layers)
    path = next(name for name, module in model.base_model.named_modules() if module is blocks)
    block = re.compile(rf"(?:base_model\.model\.)?(?:{model.base_model_prefix}\.)?{re.escape(path)}\.([0-9]+)\.")
    return [
        key
        for key in keys
        if (found := block.match(key)) and int(found[1]) < len(blocks) and not key.endswith(SAVED_BUFFERS)
    ]


def load_tokenizer(folder: Path, name: str) -> Any:
    with _quiet(), loading("tokenizer", name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_folder(folder), trust_remote_code=False)
    if not hasattr(tokenizer, "backend_tokenizer") or not tokenizer.encode("a", add_special_tokens=False):
        raise ProbelineError(f"{name} needs a tokenizer.json, for the character offsets of its tokens.")
    return tokenizer


@contextmanager
def _quiet() -> Iterator[None]:
    """transformers would list every block that was left out on purpose."""
    logging = transformers.utils.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
