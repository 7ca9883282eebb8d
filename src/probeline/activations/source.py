"""The record of what made a set of activations, and how a model's files are found and identified."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from probeline import files
from probeline.data import Role
from probeline.errors import ProbelineError
from probeline.settings import Compute, Reading

SETTINGS_FILES = ("*.json", "*.jinja", "*.txt", "*.model")
WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
TOKENIZER_FILES = ("tokenizer*", "chat_template.*", "vocab.*", "merges.txt", "*_tokens*.json")
SMALLEST_WINDOW = 32
UNSTATED_CONTEXT = 2048


@dataclass(frozen=True, kw_only=True)
class Source:
    """Imported activations have no `weights`, and `model` is then only the name that the user gave."""

    model: str | None
    layers: tuple[int, ...]
    revision: str | None = None
    weights: str | None = None
    """A hash of the weights and the configuration."""
    template: str | None = None
    """A hash of the chat template and the tokenizer."""
    roles: tuple[Role, ...] | None = None
    window: int | None = None
    dtype: Literal["bfloat16", "float32"] | None = None
    """The model's precision. It changes activations by rounding only, so a probe accepts either."""

    def __str__(self) -> str:
        if self.weights is None:
            return f"imported activations of {self.model or 'an unnamed model'}"
        return f"{self.model} (weights {self.weights[:8]})"

    @property
    def key(self) -> str:
        """Equal for sources that give the same activations, wherever the model is kept."""
        return _digest(json.dumps(asdict(replace(self, model=None, revision=None))).encode())

    def require(self, other: "Source", mine: str, theirs: str) -> None:
        """Refuse `other` unless it holds what this source describes. `mine` and `theirs` name the two."""
        if self.weights != other.weights or (self.weights is None and self.model != other.model):
            raise ProbelineError(f"{mine} is for {self}, but {theirs} is for {other}. Use one model for both.")
        if self.template != other.template:
            raise ProbelineError(f"{mine} and {theirs} differ in the chat template or tokenizer of {self.model}.")
        for name in ("layers", "roles", "window"):
            wanted, found = getattr(self, name), getattr(other, name)
            if not (set(wanted) <= set(found) if name == "layers" else wanted == found):
                raise ProbelineError(
                    f"{mine} needs {name} {_shown(wanted)}, but {theirs} has {name} {_shown(found)}. "
                    f"Extract into a new folder, with the same --{name}."
                )


def identify(reading: Reading, compute: Compute) -> Source:
    """Settle every default of `reading`. This downloads the model if need be, but does not load it."""
    if reading.model is None:
        raise ProbelineError("Rows need a model to read them. Name one with --model, or pass a store.")
    folder, name, revision = locate(reading.model, reading.revision)
    config = read_config(folder, name)
    _require_decoder(config, name)
    config = config.get_text_config()
    depth = config.num_hidden_layers
    layers = tuple(sorted(set(reading.layers or [max(1, depth // 2)])))
    if layers[0] < 0 or layers[-1] > depth:
        raise ProbelineError(f"{name} has layers 0 to {depth}, but --layers asks for {_shown(layers)}.")
    context = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
    window = (context or UNSTATED_CONTEXT) if reading.window is None else reading.window
    if not SMALLEST_WINDOW <= window <= (context or window):
        raise ProbelineError(f"--window must lie between {SMALLEST_WINDOW} and the context of {name}, {context}.")
    roles = tuple(sorted(set(reading.roles))) if reading.roles else None
    return Source(model=name, revision=revision, layers=layers, roles=roles, window=window, **_facts(folder, compute))


def spread_layers(source: Source) -> tuple[int, ...]:
    """Candidates for a sweep: a quarter of the way up the model, and each further eighth short of the top."""
    assert source.model is not None
    depth = read_config(*locate(source.model, source.revision)[:2]).get_text_config().num_hidden_layers
    return tuple(sorted({max(1, depth * eighth // 8) for eighth in range(2, 8)}))


def relocate(source: Source, compute: Compute, model: str | None = None) -> Source:
    """`source` as it stands now in the files of its model, or of `model`."""
    if source.weights is None or source.model is None:
        raise ProbelineError(f"This probe was trained on {source}, so it scores activations and not text.")
    folder, name, revision = locate(model, None) if model else locate(source.model, source.revision)
    return replace(source, model=name, revision=revision, **_facts(folder, compute))


def locate(model: str, revision: str | None) -> tuple[Path, str, str | None]:
    """The model's folder, the name to record for it, and its commit."""
    if Path(model).is_dir():
        folder = Path(model).resolve()
        return folder, str(folder), None

    import huggingface_hub

    # A commit never changes, so a complete copy of it needs no request.
    if revision and re.fullmatch("[0-9a-f]{40}", revision) and re.fullmatch(r"[\w.-]+(/[\w.-]+)?", model):
        known = huggingface_hub.try_to_load_from_cache(model, "config.json", revision=revision)
        if isinstance(known, str) and _marker(Path(known).parent).exists():
            return Path(known).parent, model, revision
    try:
        for weights in WEIGHT_FILES:
            patterns = [*SETTINGS_FILES, weights]
            folder = Path(
                huggingface_hub.snapshot_download(
                    model, revision=revision, allow_patterns=patterns, ignore_patterns="*/*", tqdm_class=_download_bar()
                )
            )
            if any(folder.glob(weights)):
                break
    except (OSError, ValueError) as error:
        raise ProbelineError(
            f"Cannot find the model {model!r} as a folder or on the Hugging Face Hub: "
            f"{str(error).strip().splitlines()[0]} Check the name, and log in if the model is gated."
        ) from error
    _marker(folder).touch()
    return folder, model, folder.name


def read_config(folder: Path, name: str) -> Any:
    from transformers import AutoConfig

    with loading("configuration", name):
        return AutoConfig.from_pretrained(folder, trust_remote_code=False)


@contextmanager
def loading(part: str, name: str) -> Iterator[None]:
    """The libraries that read a model's files raise errors of every type, down to a bare Exception."""
    try:
        yield
    except ProbelineError:
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise ProbelineError(
            f"Cannot load the {part} of {name}: {cause}. If a file is damaged, download or copy the model again."
        ) from error


def verified_folder(source: Source) -> Path:
    """The model's folder on this machine, whose files must be those that `source` was made from."""
    assert source.model is not None
    folder = locate(source.model, source.revision)[0]
    if _hashes(folder) != {"weights": source.weights, "template": source.template}:
        raise ProbelineError(f"The files in {folder} are not those of {source}. Use one copy of the model throughout.")
    return folder


def _require_decoder(config: Any, name: str) -> None:
    from transformers.models.auto import modeling_auto as auto

    kinds = {config.model_type, config.get_text_config().model_type}
    # BERT and its relatives are listed as causal too, which they are only when set up as decoders.
    masked = config.model_type in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False)
    if config.is_encoder_decoder or masked or kinds.isdisjoint(auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES):
        raise ProbelineError(f"{name} is a {config.model_type} model. probeline reads decoder-only language models.")


def _download_bar() -> Any:
    """The Hub's progress bar, but drawn only once there are bytes to fetch."""
    from huggingface_hub.utils.tqdm import tqdm

    class Bar(tqdm):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **{**kwargs, "leave": False})

        def display(self, *args: Any, **kwargs: Any) -> bool:
            return self.unit == "B" and bool(self.total) and super().display(*args, **kwargs)

    return Bar


def _marker(folder: Path) -> Path:
    """Exists once this snapshot has been downloaded in full."""
    return files.cache_folder("models") / _digest(f"{folder} {folder.stat().st_ino}".encode())


def _facts(folder: Path, compute: Compute) -> dict[str, Any]:
    from probeline.hardware import fast_dtype, pick_device

    dtype = compute.dtype or str(fast_dtype(pick_device(compute.device))).removeprefix("torch.")
    return {**_hashes(folder), "dtype": dtype}


def _hashes(folder: Path) -> dict[str, str]:
    weights = next((pattern for pattern in WEIGHT_FILES if any(folder.glob(pattern))), None)
    if weights is None:
        raise ProbelineError(f"{folder} holds no weights ({' or '.join(WEIGHT_FILES)}).")
    return {"weights": _hash_files(folder, ["config.json", weights]), "template": _hash_files(folder, TOKENIZER_FILES)}


def _hash_files(folder: Path, patterns: Iterable[str]) -> str:
    paths = sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()})
    return _digest(" ".join(_hash_file(path.resolve()) for path in paths).encode())


def _hash_file(path: Path) -> str:
    """SHA-256 of the content, remembered until the file changes."""
    stat = path.stat()
    memo = files.cache_folder("models") / _digest(f"{path} {stat.st_size} {stat.st_ctime_ns}".encode())
    if not memo.exists():
        with path.open("rb") as content:
            files.write(memo, hashlib.file_digest(content, "sha256").hexdigest())
    return memo.read_text()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _shown(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value or "all")
