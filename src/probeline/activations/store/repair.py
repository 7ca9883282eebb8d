"""The shards of the cache, which can always be made again. So a damaged one is deleted, where a store's is an error."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from probeline._util.progress import log
from probeline.activations.store.shards import DamagedShard, Shards, names_of


class CacheShards(Shards):
    """A read that meets damage deletes the shard. It goes on after `refill` if there is one, and raises otherwise."""

    def __init__(self, folder: Path, layers: Sequence[int]) -> None:
        self.refill: Callable[[], None] | None = None
        super().__init__(folder, layers)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker cannot refill, so it must see the shards that were filled for it. Others it may do without."""
        return super().__reduce__() if self.refill else (CacheShards, (self.folder, self.layers))

    def refresh(self) -> None:
        """Take note of shards that have appeared, or gone."""
        if not self._files.keys() <= self._names():
            self._forget()
        super().refresh()

    def _add(self, name: str) -> None:
        try:
            super()._add(name)
        except DamagedShard as damage:
            _delete(damage)

    def verify(self, keys: Iterable[str]) -> None:
        """Delete every shard that holds damaged values of these conversations."""
        deleted = set()
        for place in sorted({place for key in keys for place in self.places.stored(key)}):
            try:
                for name in names_of(self.layers) if place.shard not in deleted else ():
                    self._values(place, name)
            except DamagedShard as damage:
                _delete(damage)
                deleted.add(place.shard)
        self.refresh()

    def read(self, key: str, layers: Sequence[int]) -> Iterator[Tensor]:
        done = 0
        try:
            for piece in super().read(key, layers):
                yield piece
                done += len(piece)
        except DamagedShard as damage:
            self._repair(damage)
            for piece in super().read(key, layers):  # The new pieces may be cut elsewhere.
                if done < len(piece):
                    yield piece[done:]
                done = max(0, done - len(piece))

    def table(self, key: str) -> np.ndarray:
        try:
            return super().table(key)
        except DamagedShard as damage:
            self._repair(damage)
            return super().table(key)

    def _repair(self, damage: DamagedShard) -> None:
        _delete(damage)
        self._forget()
        self.refresh()
        if self.refill is None:
            raise damage
        self.refill()


def _delete(damage: DamagedShard) -> None:
    log.info("The cache's %s is damaged or gone, so its rows are extracted again.", damage.path.name)
    with suppress(OSError):
        damage.path.unlink()
