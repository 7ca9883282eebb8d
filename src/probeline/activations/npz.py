"""One response's .npz file. Nothing in it is ever unpickled."""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from probeline.activations.origins import Importing
from probeline.activations.shards import Piece
from probeline.activations.tokens import ROLES
from probeline.data import Message
from probeline.errors import ProbelineError, some
from probeline.progress import size_text

CONTEXT = 4
"""Some tokenizers spell a token differently at the start of a text, so it is decoded behind this many others."""
LONGEST_CHARACTER = 8
"""In tokens. A longer run that ends in U+FFFD holds that very character."""


@dataclass(frozen=True, eq=False)
class Response:
    path: Path
    key: str
    messages: tuple[Message, ...]
    """The prompt and the response, as their token ids spell them."""
    table: np.ndarray
    """The token table of the prompt and the response."""
    arrays: dict[int, str]
    """The names of the layers' arrays."""

    @classmethod
    def read(cls, path: Path, settings: Importing, tokenizer: Any) -> "Response":
        """Everything but the activations."""
        pattern = re.escape(settings.layer_key).replace(r"\{\}", "([0-9]+)")
        with _opened(path) as file:
            arrays = {int(found[1]): name for name in file.files if (found := re.fullmatch(pattern, name))}
            for flag, present in (
                ("layer", arrays),
                ("prompt", settings.prompt_key in file),
                ("response", settings.response_key in file),
            ):
                if not present:
                    raise ProbelineError(
                        f"{path} has no array {getattr(settings, f'{flag}_key')!r}, only "
                        f"{some(list(map(repr, file.files)), 30)}. Name the right one with --{flag}-key."
                    )
            ids = [_ids(file[name], path, tokenizer) for name in (settings.prompt_key, settings.response_key)]
        messages, tables = [], []
        for at, (role, own) in enumerate(zip(("user", "assistant"), ids, strict=True)):
            text, spans = spelled(own, tokenizer)
            messages.append(Message(role, text))  # type: ignore[arg-type]
            tables += [(token, ROLES.index(role), at, *span) for token, span in zip(own, spans, strict=True)]
        with path.open("rb") as content:
            hashed = hashlib.file_digest(content, "sha256")
        hashed.update(ascii((messages, settings.layer_key)).encode())
        return cls(path, hashed.hexdigest()[:32], tuple(messages), np.array(tables, np.int32), arrays)

    def piece(self, layers: Sequence[int]) -> Piece:
        with _opened(self.path) as file:
            arrays = [file[self.arrays[layer]] for layer in layers]
        arrays = [each[0] if each.ndim == 3 and len(each) == 1 else each for each in arrays]
        if any(each.ndim != 2 or each.shape != arrays[0].shape or each.dtype.kind != "f" for each in arrays):
            raise ProbelineError(f"{self.path} needs one [tokens, width] array of floats for each layer, all alike.")
        hidden = np.stack(arrays, dtype=np.float16 if all(each.itemsize == 2 for each in arrays) else np.float32)
        if not np.isfinite(hidden).all():
            raise ProbelineError(
                f"{self.path} has activations that are not finite. If they overflowed in float16, "
                "compute them again in float32."
            )
        count, total, response = hidden.shape[1], len(self.table), int((self.table[:, 2] == 1).sum())
        # The last token that a model writes gets no forward pass, so it may have no activations.
        first = {response - 1: total - response, total - 1: 0, response: total - response, total: 0}.get(count)
        if first is None or not hidden.size:
            raise ProbelineError(
                f"{self.path} has activations for {count:,} tokens, but {total - response:,} prompt and {response:,} "
                "response token ids. It needs them for the response, or for both."
            )
        return Piece(self.key, 0, count, torch.from_numpy(hidden), self.table[first:][:count])


def spelled(ids: list[int], tokenizer: Any) -> tuple[str, list[tuple[int, int]]]:
    """The text of these ids, and each one's characters. The bytes of one character share it."""
    parts: list[str] = []
    spans: list[tuple[int, int]] = []
    length, starts = 0, [0]
    for end in range(1, len(ids) + 1):
        done, lead = starts[-1], starts[max(0, len(starts) - 1 - CONTEXT)]
        before, text = (tokenizer.decode(ids[lead:stop], skip_special_tokens=False) for stop in (done, end))
        if text.endswith("\ufffd") and end < len(ids) and end - done < LONGEST_CHARACTER:
            continue
        parts.append(text[len(before) :])
        spans += [(length, length + len(parts[-1]))] * (end - done)
        length += len(parts[-1])
        starts.append(end)
    return "".join(parts), spans


def _ids(array: np.ndarray, path: Path, tokenizer: Any) -> list[int]:
    ids: list[int] = array.ravel().tolist()
    if not ids or array.dtype.kind not in "iu" or len(ids) != max(array.shape, default=0):
        raise ProbelineError(f"{path} needs its token ids as lists of whole numbers, with at least one in each.")
    if unknown := [each for each in sorted(set(ids)) if not 0 <= each < 2**31 or tokenizer.id_to_token(each) is None]:
        raise ProbelineError(f"{path} has the token ids {some(unknown)}, which the tokenizer lacks. Check --tokenizer.")
    return ids


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as content, np.lib.npyio.NpzFile(content, allow_pickle=False) as file:
            archive: Any = file.zip
            size = sum(each.file_size for each in archive.infolist())
            if 3 * size > psutil.virtual_memory().available:
                raise ProbelineError(f"{path} unpacks to {size_text(size)}, over a third of the free memory. Split it.")
            yield file
    except ProbelineError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise ProbelineError(
            f"Cannot read {path}: {str(error).rstrip('.')}. Save plain arrays of numbers with numpy.savez."
        ) from error
