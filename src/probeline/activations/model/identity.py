"""What identifies a model: hashes of its files, and hashes of what in them decides its activations.

Either kind of match proves that two folders hold the same model. Hashes of files need no library and never change.
Hashes of content survive reformatting, resharding and unused files, but depend on the version of transformers.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from probeline._util import files
from probeline.activations.model.model_files import (
    SETTINGS_FILES,
    TOKENIZER_FILES,
    WEIGHT_FILES,
    ModelFiles,
    digest,
    loading,
    model_files,
    read_config,
)

IGNORED_SETTINGS = (
    "_*",
    "*_token_id",
    "*_version",
    "*dropout",
    "*pdrop",
    "architectures",
    "auto_map*",
    "base_model_name_or_path",
    "dtype",
    "id2label",
    "inference_mode",
    "initializer_range",
    "label2id",
    "revision",
    "task_specific_params",
    "torch_dtype",
    "transformers.js_config",
    "transformers_weights",
    "use_cache",
)
"""Patterns of the keys in a model's or an adapter's configuration that do not change activations."""
TOKENIZER_STAGES = ("added_tokens", "normalizer", "pre_tokenizer", "model")


class Hashes(NamedTuple):
    weights: str
    """Of the weights, the configuration and any adapter."""
    template: str
    """Of the tokenizer and the chat template."""


def file_hashes(folder: Path) -> Hashes:
    found = model_files(folder)
    weights = [found.base / "config.json", *found.weights, *found.adapter_files]
    return Hashes(_joined(map(_hash_file, weights)), template_hash(found.tokenizer))


def template_hash(folder: Path) -> str:
    return _joined(map(_hash_file, _matching(folder, [*TOKENIZER_FILES, "additional_chat_templates/*"])))


def content_hashes(folder: Path) -> Hashes:
    """The first call for a model reads all its weights. Later ones read a note in the cache."""
    found, key = model_files(folder), f"{file_hashes(folder)} {version('transformers')}"
    return Hashes(*_remembered(key, lambda: f"{_weights_content(found)} {_template_content(found)}").split())


def had_hashes(folder: Path, recorded: Hashes) -> bool:
    """Whether format 1, which hashed only files, could have recorded these hashes for this model."""
    found = model_files(folder)
    if found.adapter_files:
        return False
    configs = [(folder / "config.json").read_bytes()]
    with suppress(ValueError):
        # transformers writes this file in one style, so its first bytes can be had again after a reformatting.
        styles = (json.dumps(json.loads(configs[0]), indent=2, sort_keys=order) for order in (True, False))
        configs += [(text + end).encode() for text in styles for end in ("\n", "")]
    named = next(filter(None, (_matching(folder, [pattern]) for pattern in WEIGHT_FILES)), [])
    weight_sets = [found.weights, *([named] if set(named) >= set(found.weights) else [])]
    every = _matching(folder, TOKENIZER_FILES)
    downloaded = [path for path in every if any(map(path.match, SETTINGS_FILES))]
    return recorded.template in (_joined(map(_hash_file, paths)) for paths in (every, downloaded)) and any(
        recorded.weights == _joined([hashlib.sha256(config).hexdigest(), *map(_hash_file, paths)])
        for config in configs
        for paths in weight_sets
    )


def _weights_content(found: ModelFiles) -> str:
    name = str(found.base)
    facts = [_relevant(read_config(found.base, name).to_dict())]
    with loading("weights", name):
        tensors = {key: value for path in found.weights for key, value in _tensor_hashes(path)}
        # The head changes no activation, and is saved or left out at will where it is tied to the embeddings.
        head = tensors.pop("lm_head.weight", None)
        facts += [tensors, None if any("embed" in key or "wte" in key for key in tensors) else head]
        if found.adapter_files:
            config, weights = found.adapter_files
            facts += [_relevant(json.loads(config.read_bytes())), dict(_tensor_hashes(weights))]
    return digest(json.dumps(facts, sort_keys=True, default=str).encode())


def _template_content(found: ModelFiles) -> str:
    from probeline.activations.model.loading import load_tokenizer

    tokenizer = load_tokenizer(found.tokenizer, str(found.tokenizer))
    stages, template = json.loads(tokenizer.backend_tokenizer.to_str()), tokenizer.chat_template
    named = {
        name: token
        for name, token in tokenizer.special_tokens_map.items()
        if name in ("bos_token", "eos_token") or name in str(template)
    }
    return digest(json.dumps([template, named, [stages[name] for name in TOKENIZER_STAGES]], sort_keys=True).encode())


def _relevant(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {
        # peft saves a set of module names, in any order.
        str(key): sorted(value) if key == "target_modules" and isinstance(value, list) else _relevant(value)
        for key, value in settings.items()
        if value is not None and not any(fnmatch(str(key), pattern) for pattern in IGNORED_SETTINGS)
    }


def _tensor_hashes(path: Path) -> Iterator[tuple[str, str]]:
    import safetensors.torch
    import torch
    from xxhash import xxh3_128_hexdigest

    safe = path.suffix == ".safetensors"
    tensors = safetensors.torch.load_file(path) if safe else torch.load(path, "cpu", weights_only=True)
    for name, tensor in tensors.items():
        values = tensor.contiguous().flatten().view(torch.uint8).numpy()
        yield name, f"{tensor.dtype} {list(tensor.shape)} {xxh3_128_hexdigest(values.data)}"


def _matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()})


def _joined(hashes: Iterable[str]) -> str:
    return digest(" ".join(hashes).encode())


def _hash_file(path: Path) -> str:
    """SHA-256 of the content, remembered until the file changes."""

    def compute() -> str:
        with path.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()

    stat = path.stat()
    return _remembered(f"{path.resolve()} {stat.st_size} {stat.st_ctime_ns}", compute)


def _remembered(key: str, compute: Callable[[], str]) -> str:
    note = files.cache_folder("models") / digest(key.encode())
    with suppress(FileNotFoundError, UnicodeError):
        checksum, _, value = note.read_text().partition("\n")
        if checksum == digest(value.encode()):
            return value
    value = compute()
    files.write(note, f"{digest(value.encode())}\n{value}")
    return value
