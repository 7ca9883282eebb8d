"""Rows to activations."""

import math
import shutil
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from probeline._util.errors import ProbelineError, some
from probeline._util.jobs import Mapper, batched_by_size
from probeline._util.progress import log, progress, size_text
from probeline.activations.model.model_files import read_config
from probeline.activations.source import Source, tokeniser_for, verified_folder
from probeline.activations.store import cache
from probeline.activations.store.row_file import keys_of
from probeline.activations.store.shards import SHARE_IT, Piece, Shards, fresh_name
from probeline.activations.tokens import Tokeniser, Window, windows
from probeline.data import Row, filler
from probeline.data.read import BATCH_BYTES, row_size

if TYPE_CHECKING:
    from probeline.activations.model.truncated import TruncatedModel
    from probeline.activations.vllm.model import VllmModel

JOB_TOKENS = 1 << 15
"""Each job is written when it ends, so this bounds what a kill loses."""
TOKENISED_BYTES = 1 << 19
REFERENCE_TOKENS = 128


class WindowTask(NamedTuple):
    """One window of a row."""

    name: str | int
    key: str
    total: int
    window: Window
    table: np.ndarray


class Extractor:
    """Loads the tokenizer and the model when they are first needed, and keeps them."""

    def __init__(self, source: Source, device: str | None = None) -> None:
        self.source, self.device = source, device

    def __reduce__(self) -> tuple[Any, ...]:
        return extractor_for, (self.source, self.device)

    @cached_property
    def folder(self) -> Path:
        return verified_folder(self.source)

    @cached_property
    def _tokenizer(self) -> Any:
        from probeline.activations.model.loading import load_tokenizer

        return load_tokenizer(self.folder, str(self.source.model))

    @cached_property
    def tokenise(self) -> Tokeniser:
        return tokeniser_for(self.source, self.folder, self._tokenizer)

    @cached_property
    def model(self) -> "TruncatedModel | VllmModel":
        from probeline.activations.model.truncated import TruncatedModel
        from probeline.activations.vllm.model import VllmModel

        source = self.source
        if source.engine == "vllm":
            return VllmModel(self.folder, source, self.device)
        return TruncatedModel(self.folder, str(source.model), source.layers, str(source.dtype), self.device)

    @cached_property
    def _no_tokens(self) -> torch.Tensor:
        """`[layers, 0, width]`"""
        width = read_config(self.folder, str(self.source.model)).get_text_config().hidden_size
        return torch.empty(len(self.source.layers), 0, width, dtype=getattr(torch, str(self.source.dtype)))

    def fill(self, shards: Shards, rows: Sequence[Row], mapper: Mapper = map) -> None:
        """Extract whatever `shards` lacks of `rows`, one batch at a time."""
        missing = _missing(shards, rows)
        if not missing:
            return
        total = sum(row_size(rows[at]) for at in missing)
        # Every n-th row stands for all in the check of the disk. That is exact if they fit in one batch.
        sample = [rows[at] for at in missing[:: math.ceil(total / BATCH_BYTES)]]
        tasks, exact = self._open_tasks(shards, sample), len(sample) == len(missing)
        scale = total / sum(map(row_size, sample))
        tokens = round(scale * sum(len(task.table) for task in tasks))
        check_disk_space(shards.folder.parent, tokens, round(scale * self._bytes(tasks)), exact=exact)
        with progress("Extracting", tokens) as advance:
            if exact:
                self._fill_batch(shards, sample, tasks, mapper, advance)
                return
            del sample, tasks
            for batch in batched_by_size((rows[at] for at in missing), row_size, BATCH_BYTES):
                self._fill_batch(shards, batch, self._open_tasks(shards, batch), mapper, advance)

    def fill_cache(self, rows: Sequence[Row], mapper: Mapper = map) -> Shards:
        """The cached activations of `rows`. What is missing or damaged is extracted, now or when it is read."""
        shards = cache.cached(self.source)

        def fill(mapper: Mapper) -> None:
            cache.prepare(self.source)
            shards.verify(keys_of(rows))
            self.fill(shards, rows, mapper)

        shards.refill = lambda: fill(map)  # The cluster may have been left by then.
        try:
            fill(mapper)
        except (ProbelineError, FileNotFoundError):
            if not cache.was_cleared(shards):
                raise
            fill(mapper)
        return shards

    def _fill_batch(
        self, shards: Shards, rows: list[Row], tasks: list[WindowTask], mapper: Mapper, advance: Callable[[int], None]
    ) -> None:
        tasks.sort(key=lambda task: task.window.ids.tobytes())
        # Named here, shards lie in one order whoever writes them, and a job done twice replaces its own files.
        stem = fresh_name()
        jobs = [
            (f"{stem}-{at:08}", job)
            for at, job in enumerate(batched_by_size(tasks, lambda t: len(t.table), JOB_TOKENS))
        ]
        for done in mapper(partial(self._write, shards), jobs):
            advance(done)
        shards.refresh()
        if missing := [row.id for row in missing_rows(shards, rows)]:
            raise ProbelineError(f"Rows {some(missing)} were extracted but are not in {shards.folder}. {SHARE_IT}")

    def _open_tasks(self, shards: Shards, rows: Sequence[Row]) -> list[WindowTask]:
        """The windows that are not stored yet. A tokenizer takes far more memory than its text, so it gets little."""
        tasks = chain.from_iterable(map(self._tasks, batched_by_size(rows, row_size, TOKENISED_BYTES)))
        return [task for task in tasks if not shards.places.covers(task.key, task.window.start, len(task.table))]

    def _bytes(self, tasks: list[WindowTask]) -> int:
        per_token = self._no_tokens.shape[2] * len(self.source.layers) * self._no_tokens.itemsize
        return sum(len(task.table) * per_token + task.table.nbytes for task in tasks)

    def reference(self, mapper: Mapper = map) -> tuple[list[int], torch.Tensor]:
        """The token ids of a fixed text, and their `[layers, tokens, width]`. These are cached like a row's."""
        ids = self._tokenizer.backend_tokenizer.encode(" ".join(filler.paragraphs()[:2])).ids
        ids = ids[: min(REFERENCE_TOKENS, self.source.window or REFERENCE_TOKENS)]
        hidden = cache.kept_array(self.source, ids, lambda: next(iter(mapper(self._whole, [ids]))))
        return ids, torch.from_numpy(hidden)

    def _whole(self, ids: list[int]) -> np.ndarray:
        [(_, hidden)] = self.model.run([Window(np.array(ids), np.arange(len(ids)), 0)])
        return hidden.float().numpy()

    def pieces(self, rows: Sequence[Row]) -> Iterator[Piece]:
        """The activations of distinct rows. A row's pieces come together and in order."""
        tasks = self._tasks(rows)
        yield from self._run([task for task in tasks if len(task.table) == task.total])
        for task in tasks:
            if len(task.table) < task.total:
                yield from self._run([task])

    def _tasks(self, rows: Sequence[Row]) -> list[WindowTask]:
        assert self.source.window is not None
        tokenised = self.tokenise(rows) if rows else []
        return [
            WindowTask(
                row.id,
                row.key,
                len(tokens.read),
                window,
                tokens.table[tokens.read[window.start :][: len(window.keep)]],
            )
            for row, tokens in zip(rows, tokenised, strict=True)
            for window in windows(tokens, self.source.window)
        ]

    def _write(self, shards: Shards, job: tuple[str, list[WindowTask]]) -> int:
        name, tasks = job
        if not shards.folder.parent.is_dir():
            raise ProbelineError(f"Cannot see {shards.folder.parent}. {SHARE_IT}")
        shards.write(self._run(tasks), name)
        return sum(len(task.table) for task in tasks)

    def _run(self, tasks: list[WindowTask]) -> Iterator[Piece]:
        yield from (Piece(task.key, 0, 0, self._no_tokens, task.table) for task in tasks if not task.total)
        tasks = [task for task in tasks if task.total]
        for index, hidden in self.model.run([task.window for task in tasks]) if tasks else ():
            name, key, total, window, table = tasks[index]
            if not hidden.sum().isfinite():
                raise ProbelineError(
                    f"Row {name}: {self.source.model} gave activations that are not finite. "
                    "Check its weights, or try --dtype float32."
                )
            yield Piece(key, window.start, total, hidden, table)


@lru_cache(maxsize=1)
def extractor_for(source: Source, device: str | None = None) -> Extractor:
    """The latest extractor is kept, so that repeated calls load their model once."""
    return Extractor(source, device)


def missing_rows(shards: Shards, rows: Sequence[Row]) -> list[Row]:
    """One row for each conversation that is not stored yet."""
    return [rows[at] for at in _missing(shards, rows)]


def _missing(shards: Shards, rows: Sequence[Row]) -> Sequence[int]:
    return array("q", {key: at for at, key in enumerate(keys_of(rows)) if key not in shards.places}.values())


def check_disk_space(folder: Path, tokens: int, size: int, *, exact: bool = True) -> None:
    """Say how much space the work takes, and refuse it if it cannot fit."""
    free = shutil.disk_usage(folder).free
    need = f"The activations of {'' if exact else 'about '}{tokens:,} tokens need {size_text(size)} in {folder}"
    if size > free:
        raise ProbelineError(f"{need}, but only {size_text(free)} is free. Free some space, or read fewer layers.")
    log.info("%s (%s free).", need, size_text(free))
