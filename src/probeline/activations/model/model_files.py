"""Finding, downloading and hashing a model's files."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from probeline._util import files
from probeline._util.errors import ProbelineError

SETTINGS_FILES = ("*.json", "*.jinja", "*.txt", "*.model")
WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
TOKENIZER_FILES = ("tokenizer*", "chat_template.*", "vocab.*", "merges.txt", "*_tokens*.json")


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


def hashes(folder: Path) -> dict[str, str]:
    """What identifies the weights, and what the template and tokenizer."""
    weights = next((pattern for pattern in WEIGHT_FILES if any(folder.glob(pattern))), None)
    if weights is None:
        raise ProbelineError(f"{folder} holds no weights ({' or '.join(WEIGHT_FILES)}).")
    return {"weights": _hash_files(folder, ["config.json", weights]), "template": _hash_files(folder, TOKENIZER_FILES)}


def _hash_files(folder: Path, patterns: Iterable[str]) -> str:
    paths = sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()})
    return digest(" ".join(_hash_file(path.resolve()) for path in paths).encode())


def _hash_file(path: Path) -> str:
    """SHA-256 of the content, remembered until the file changes."""
    stat = path.stat()
    memo = files.cache_folder("models") / digest(f"{path} {stat.st_size} {stat.st_ctime_ns}".encode())
    if not memo.exists():
        with path.open("rb") as content:
            files.write(memo, hashlib.file_digest(content, "sha256").hexdigest())
    return memo.read_text()


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
