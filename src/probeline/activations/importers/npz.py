"""Importing a folder of .npz files, one for each response, with its table. Nothing is ever unpickled."""

import hashlib
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from probeline._util.errors import ProbelineError, some
from probeline._util.progress import log, progress, size_text
from probeline.activations.config import ImportConfig
from probeline.activations.encoding import spelled
from probeline.activations.model.loading import load_tokenizer
from probeline.activations.model.model_files import TOKENIZER_FILES, loading
from probeline.activations.store.shards import Piece
from probeline.activations.tokens import ROLES
from probeline.data import Columns, Message, Row, read_records, read_rows
from probeline.data.columns import names_of
from probeline.data.values import fold, snake

USUAL_COLUMNS = {"text": "output", "label": "eval_status", "group": "scenario_id"}
"""Used where the table has no column of the field's own name."""
LEAST_SHARED = 0.8
"""The share of four-character runs that a file's response and its row's must have in common."""


@dataclass(frozen=True, eq=False)
class NpzResponse:
    path: Path
    key: str
    messages: tuple[Message, ...]
    """The prompt and the response, as their token ids spell them."""
    table: np.ndarray
    """The token table of the prompt and the response."""
    arrays: dict[int, str]
    """The names of the layers' arrays."""

    @classmethod
    def read(cls, path: Path, settings: ImportConfig, tokenizer: Any) -> "NpzResponse":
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


def read_folder(
    folder: Path, settings: ImportConfig, columns: Columns, model: str | None
) -> list[tuple[Row, NpzResponse]]:
    paths = sorted(folder.glob("*.npz"))
    name = settings.tokenizer or model
    if settings.table is None or name is None:
        raise ProbelineError("A folder of .npz files needs --table FILE.csv, and --tokenizer or --model for its ids.")
    records = read_records(settings.table, expect=(*names_of(columns, "text"), USUAL_COLUMNS["text"]))
    headers = {snake(header): header for record in records for header in record.cells}
    usual: dict[str, Any] = {
        f"{field}_column": headers[other]
        for field, other in USUAL_COLUMNS.items()
        if other in headers and field not in headers and getattr(columns, f"{field}_column") is None
    }
    if "text_column" in usual:  # the table's text serves only to check the files, which hold the conversation
        usual |= {"system_column": "", "response_column": ""}
    rows = read_rows(settings.table, replace(columns, **usual), "optional")
    pairs = _by_name(rows, paths, settings.file_column) if settings.file_column else _by_number(rows, paths)
    if len(pairs) < max(len(rows), len(paths)):
        log.warning("Importing %d responses, from %d rows and %d files.", len(pairs), len(rows), len(paths))
    tokenizer, found = _tokenizer(name), []
    with progress("Reading files", len(pairs)) as advance:
        for row, path in pairs:
            response = NpzResponse.read(path, settings, tokenizer)
            _require_same_text(row, response)
            extra = {**row.extra, "file": path.name}
            found.append(
                (replace(row, messages=response.messages, digest=response.key, extra=extra, marks=()), response)
            )
            advance(1)
    return found


def common_layers(responses: Sequence[NpzResponse], wanted: Sequence[int] | None) -> tuple[int, ...]:
    layers = set(wanted or {layer for each in responses for layer in each.arrays})
    for each in responses:
        if missing := sorted(layers - set(each.arrays)):
            raise ProbelineError(f"{each.path} lacks the layers {some(missing)}. Name the others with --layers.")
    return tuple(sorted(layers))


def pieces(responses: Sequence[NpzResponse], layers: Sequence[int], width: int | None) -> Iterator[Piece]:
    """One file at a time. `width` is that of the activations which the store already holds."""
    with progress("Importing", len(responses)) as advance:
        for response in responses:
            piece = response.piece(layers)
            if (found := piece.hidden.shape[2]) != (width := width or found):
                raise ProbelineError(f"{response.path} has the width {found}, and others have {width}. Remove it.")
            yield piece
            advance(1)


def _by_name(rows: Sequence[Row], paths: Sequence[Path], column: str) -> list[tuple[Row, Path]]:
    known = {name: path for path in paths for name in (path.name, path.stem)}
    names = [next((str(cell) for key, cell in row.extra.items() if fold(key) == fold(column)), "") for row in rows]
    if missing := [row.id for row, name in zip(rows, names, strict=True) if Path(name).name not in known]:
        raise ProbelineError(f"The column {column!r} of rows {some(missing)} names no file in {paths[0].parent}.")
    return [(row, known[Path(name).name]) for row, name in zip(rows, names, strict=True)]


def _by_number(rows: Sequence[Row], paths: Sequence[Path]) -> list[tuple[Row, Path]]:
    numbers = [int(found[0]) if (found := re.search("[0-9]+$", path.stem)) else -1 for path in paths]
    first = int(min(numbers) > 0 and max(numbers) == len(rows))
    counts = Counter(numbers)
    stray = [p.name for p, at in zip(paths, numbers, strict=True) if counts[at] > 1 or not 0 <= at - first < len(rows)]
    if stray:
        raise ProbelineError(
            f"The names of {some(stray)} do not each end in the position of one of the table's {len(rows):,} rows. "
            "Put the files' names in a column, and give it with --file-column."
        )
    return [(rows[at - first], path) for at, path in sorted(zip(numbers, paths, strict=True))]


def _require_same_text(row: Row, response: NpzResponse) -> None:
    """A wrong tokenizer, or files that are one row off, would otherwise attach labels to the wrong responses."""
    spelled = response.messages[-1].text
    ours, theirs = ("".join(fold(text).split()) for text in (row.messages[-1].text, spelled))
    runs = [{text[at : at + 4] for at in range(max(1, len(text) - 3))} for text in (ours, theirs)]
    if ours not in theirs and len(runs[0] & runs[1]) < LEAST_SHARED * min(map(len, runs)):
        raise ProbelineError(
            f"The token ids of {response.path} spell {spelled[:60]!r}, but its row, {row.id}, says "
            f"{row.messages[-1].text[:60]!r}. Check --tokenizer, --text-column and --file-column."
        )


def _tokenizer(name: str) -> Any:
    """No weights are downloaded."""
    folder = Path(name)
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

        with loading("tokenizer", name):
            folder = Path(snapshot_download(name, allow_patterns=["config.json", *TOKENIZER_FILES]))
    return load_tokenizer(folder, name).backend_tokenizer
