"""Loading only the first blocks of a model, without its head."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from probeline._util.errors import ProbelineError, some
from probeline._util.hardware import pick_device
from probeline.activations.model.model_files import loading, read_config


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
    whole: Any = transformers.MODEL_MAPPING[type(config)]

    # The configuration keeps its full depth, because some families scale their blocks by it.
    def shortened(self: Any, *args: Any, **kwargs: Any) -> None:
        whole.__init__(self, *args, **kwargs)
        del find_blocks(self, text_config.num_hidden_layers)[depth:]

    short: Any = type(whole.__name__, (whole,), {"__init__": shortened, "__module__": whole.__module__})
    with _quiet(), loading("weights", name):
        model, report = short.from_pretrained(
            folder, config=config, dtype=dtype, device_map=device_map, output_loading_info=True
        )
    if report["missing_keys"]:
        raise ProbelineError(f"The files of {name} lack weights for {some(sorted(report['missing_keys']))}.")
    return model.get_decoder().eval().requires_grad_(False), find_blocks(model, depth)


def load_whole(folder: Path, name: str, dtype: torch.dtype, device: str | None) -> Any:
    """The model with its head, to generate with."""
    place = pick_device(device)
    with _quiet(), loading("weights", name):
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=dtype,
            device_map="auto" if device is None and place.type == "cuda" else place,
            trust_remote_code=False,
            output_loading_info=True,
        )
    model, report = loaded
    if report["missing_keys"]:
        raise ProbelineError(f"The files of {name} lack weights for {some(sorted(report['missing_keys']))}.")
    return model.eval()


def load_tokenizer(folder: Path, name: str) -> Any:
    with _quiet(), loading("tokenizer", name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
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
