"""Finding and downloading a model's files."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from probeline._util import files
from probeline._util.errors import ProbelineError

SETTINGS_FILES = ("*.json", "*.jinja", "*.txt", "*.model")
WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
TOKENIZER_FILES = ("tokenizer*", "chat_template.*", "vocab.*", "merges.txt", "*_tokens*.json")
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", ("adapter_model.safetensors", "adapter_model.bin")
CHECKPOINTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
"""transformers loads the first of these that exists."""


class ModelFiles(NamedTuple):
    """The files that are loaded for a model's folder. With an adapter alone, `base` is another folder."""

    base: Path
    weights: list[Path]
    adapter_files: list[Path]
    """An adapter's configuration and weights, or nothing."""
    tokenizer: Path
    """The folder of the tokenizer."""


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
            patterns = [*SETTINGS_FILES, weights, f"adapter_model{Path(weights).suffix}"]
            folder = Path(
                huggingface_hub.snapshot_download(
                    model, revision=revision, allow_patterns=patterns, ignore_patterns="*/*", tqdm_class=_download_bar()
                )
            )
            if any(path for pattern in patterns[-2:] for path in folder.glob(pattern)):
                break
    except (OSError, ValueError) as error:
        raise ProbelineError(
            f"Cannot find the model {model!r} as a folder or on the Hugging Face Hub: "
            f"{str(error).strip().splitlines()[0]} Check the name, and log in if the model is gated."
        ) from error
    _marker(folder).touch()
    return folder, model, folder.name


def is_at_hand(model: str, revision: str | None) -> bool:
    """Whether the model can be loaded without a download."""
    if Path(model).is_dir():
        return True

    from huggingface_hub import try_to_load_from_cache

    try:
        found = [try_to_load_from_cache(model, name, revision=revision) for name in (*CHECKPOINTS, *ADAPTER_WEIGHTS)]
    except ValueError:  # It was a folder's path, and is no name on the Hub.
        return False
    return any(isinstance(path, str) for path in found)


def model_files(folder: Path) -> ModelFiles:
    base, adapter = base_folder(folder), []
    given = [path for name in ADAPTER_WEIGHTS if (path := folder / name).is_file()][:1]
    if given or (folder / ADAPTER_CONFIG).exists():
        adapter = [folder / ADAPTER_CONFIG, *given]
        if not given or not adapter[0].is_file():
            raise ProbelineError(
                f"{folder} holds half of an adapter, which needs {ADAPTER_CONFIG} and {ADAPTER_WEIGHTS[0]}. "
                "Add the other file, or remove this one."
            )
    return ModelFiles(base, _weight_files(base), adapter, tokenizer_folder(folder))


def base_folder(folder: Path) -> Path:
    """The folder itself, unless it holds only an adapter. Then that of the model which the adapter names."""
    if not (folder / ADAPTER_CONFIG).exists() or any((folder / name).exists() for name in CHECKPOINTS):
        return folder
    with loading("adapter", str(folder)):
        config = json.loads((folder / ADAPTER_CONFIG).read_bytes())
    if not (name := config.get("base_model_name_or_path")):
        raise ProbelineError(f"{folder / ADAPTER_CONFIG} names no base model. Set its base_model_name_or_path.")
    base = locate(name, config.get("revision"))[0]
    if (base / ADAPTER_CONFIG).exists():
        raise ProbelineError(f"The adapter {folder} is for {name}, which is an adapter too. Merge that one first.")
    return base


def tokenizer_folder(folder: Path) -> Path:
    """An adapter may bring a tokenizer of its own."""
    return folder if any(folder.glob("tokenizer*")) else base_folder(folder)


def _weight_files(folder: Path) -> list[Path]:
    with loading("weights", str(folder)):
        named = json.loads((folder / "config.json").read_bytes()).get("transformers_weights")
        found = [path for name in ([named] if named else CHECKPOINTS) if (path := folder / name).is_file()][:1]
        if found and found[0].suffix == ".json":
            found = sorted({folder / name for name in json.loads(found[0].read_bytes())["weight_map"].values()})
    if not found:
        raise ProbelineError(f"{folder} holds no weights ({' or '.join(WEIGHT_FILES)}).")
    if absent := [path.name for path in found if not path.is_file()]:
        raise ProbelineError(f"{folder} lacks the weights in {absent[0]}. Download or copy the model again.")
    return found


def read_config(folder: Path, name: str) -> Any:
    from transformers import AutoConfig

    with loading("configuration", name):
        return AutoConfig.from_pretrained(base_folder(folder), trust_remote_code=False)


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
    return files.cache_folder("models") / digest(f"{folder} {folder.stat().st_ino}".encode())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
