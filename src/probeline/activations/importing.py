"""A folder of .npz files and its table, as rows and activations."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from probeline.activations.loading import load_tokenizer
from probeline.activations.model_files import TOKENIZER_FILES, loading
from probeline.activations.npz import Response
from probeline.activations.origins import Importing
from probeline.activations.shards import Piece
from probeline.data import Columns, Row, read_records, read_rows
from probeline.data.columns import names_of
from probeline.data.values import fold, snake
from probeline.errors import ProbelineError, some
from probeline.progress import log, progress

USUAL_COLUMNS = {"text": "output", "label": "eval_status", "group": "scenario_id"}
"""Used where the table has no column of the field's own name."""
LEAST_SHARED = 0.8
"""The share of four-character runs that a file's response and its row's must have in common."""


def read_folder(folder: Path, settings: Importing, columns: Columns, model: str | None) -> list[tuple[Row, Response]]:
    paths = sorted(folder.glob("*.npz"))
    if not paths:
        raise ProbelineError(f"{folder} is a folder without .npz files. Name a file of rows, or a folder of them.")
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
    rows = read_rows(settings.table, replace(columns, **usual), "optional")
    pairs = _by_name(rows, paths, settings.file_column) if settings.file_column else _by_number(rows, paths)
    if len(pairs) < max(len(rows), len(paths)):
        log.warning("Importing %d responses, from %d rows and %d files.", len(pairs), len(rows), len(paths))
    tokenizer, found = _tokenizer(name), []
    with progress("Reading files", len(pairs)) as advance:
        for row, path in pairs:
            response = Response.read(path, settings, tokenizer)
            _require_same_text(row, response)
            extra = {**row.extra, "file": path.name}
            found.append(
                (replace(row, messages=response.messages, digest=response.key, extra=extra, marks=()), response)
            )
            advance(1)
    return found


def common_layers(responses: Sequence[Response], wanted: Sequence[int] | None) -> tuple[int, ...]:
    layers = set(wanted or {layer for each in responses for layer in each.arrays})
    for each in responses:
        if missing := sorted(layers - set(each.arrays)):
            raise ProbelineError(f"{each.path} lacks the layers {some(missing)}. Name the others with --layers.")
    return tuple(sorted(layers))


def pieces(responses: Sequence[Response], layers: Sequence[int], width: int | None) -> Iterator[Piece]:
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


def _require_same_text(row: Row, response: Response) -> None:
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
