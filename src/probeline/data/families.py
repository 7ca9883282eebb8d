"""Which rows are related. A family is a set of rows tied by a text, a group, or one continuing another."""

import hashlib
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from probeline.data.rows import Row
from probeline.data.values import fold

if TYPE_CHECKING:  # Reading rows needs no NumPy.
    import numpy as np

MAX_CONTINUATIONS, MAX_SHORT_CONTINUATIONS = 16, 4
"""A prefix that rows continue in more different ways than this is a stock opening, and ties no rows together."""
SHORT = 40
"""A prefix is short, like a greeting, if its user and tool messages have fewer characters than this."""
AS_REQUEST, AS_HISTORY = 1, 2
"""XORed into a prefix's hash in `seen`, to tell it from the fingerprint of a whole row."""


class PrefixHash(NamedTuple):
    """A row's first messages."""

    hash: int
    """The fingerprint that a row of just these messages has."""
    is_request: bool
    """Whether its last message is not the assistant's."""
    short: bool


class Lineage(NamedTuple):
    """A row's hashes, as far back as its last stock opening."""

    own: list[int]
    """The row with and without its closing reply. A row whose `prefixes` hold one of these continues it."""
    prefixes: list[int]


def fingerprint(row: Row) -> int:
    """A signed 64-bit hash of the row's text, ignoring case and whitespace, or of its imported activations."""
    return hash64(row.digest or _normalised(row.text))


def hash64(text: str) -> int:
    return _as_int(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8))


def has_content(row: Row) -> bool:
    return bool(row.messages or row.digest)


def families_of(rows: Sequence[Row], *, tie_repeats: bool = True) -> list[list[int]]:
    """The positions of each family's rows. Without `tie_repeats`, a text's later copies are tied only by group."""
    parent = list(range(len(rows)))

    def root(at: int) -> int:
        while parent[at] != at:
            parent[at] = parent[parent[at]]
            at = parent[at]
        return at

    def tie(one: int, other: int) -> None:
        parent[root(one)] = root(other)

    first_in_group: dict[str, int] = {}
    first_with_text: dict[int, int] = {}
    for at, row in enumerate(rows):
        if row.group is not None:
            tie(at, first_in_group.setdefault(row.group, at))
        if has_content(row):
            first = first_with_text.setdefault(fingerprint(row), at)
            if tie_repeats:
                tie(at, first)
    lineages = _lineages(rows)
    linked = range(len(rows)) if tie_repeats else first_with_text.values()
    owner = {each: at for at in linked for each in lineages[at].own}
    for at in linked:
        for each in lineages[at].prefixes:
            tie(at, owner.get(each, at))

    families = defaultdict(list)
    for at in range(len(rows)):
        families[root(at)].append(at)
    return list(families.values())


def seen_hashes(rows: Iterable[Row]) -> "np.ndarray":
    """What a probe keeps to recognise these rows, their continuations and their prefixes: sorted int64 hashes."""
    import numpy as np

    hashes = set()
    for row in rows:
        hashes.add(fingerprint(row))
        prefixes = _prefixes(row)
        hashes.update(each.hash ^ AS_HISTORY for each in prefixes[:-1])
        hashes.update(each.hash ^ AS_REQUEST for each in _with_and_without_reply(prefixes)[1:])
    return np.array(sorted(hashes), np.int64)


def recognised(rows: Sequence[Row], seen: Container[int]) -> Iterator[bool]:
    """Whether each row repeats, continues or begins a row in `seen`, which holds `seen_hashes` or fingerprints."""
    for row, (own, prefixes) in zip(rows, _lineages(rows), strict=True):
        yield (
            (has_content(row) and fingerprint(row) in seen)
            or any(each in seen or each ^ AS_REQUEST in seen for each in prefixes)
            or any(each ^ AS_HISTORY in seen for each in own)
        )


def one_per_family(rows: Sequence[Row]) -> list[int]:
    """The position of one row from each family, picked and ordered by hash and not by the file's order."""

    def rank(at: int) -> int:
        return hash64(f"pick {rows[at].key} {rows[at].id}")

    return sorted((min(family, key=rank) for family in families_of(rows)), key=lambda at: hash64(rows[at].key))


def _lineages(rows: Sequence[Row]) -> list[Lineage]:
    all_prefixes = [_prefixes(row) for row in rows]
    # A continuation runs to the next request, since one stock reply can lead to many different requests.
    continuations = defaultdict(set)
    for prefixes in all_prefixes:
        following = None
        for each in reversed(prefixes):
            if following is not None:
                continuations[each.hash].add(following)
            if following is None or each.is_request:
                following = each.hash

    def is_stock(prefix: PrefixHash) -> bool:
        limit = MAX_SHORT_CONTINUATIONS if prefix.short else MAX_CONTINUATIONS
        return len(continuations.get(prefix.hash, ())) > limit

    lineages = []
    for prefixes in all_prefixes:
        kept = prefixes[max((at + 1 for at, each in enumerate(prefixes) if is_stock(each)), default=0) :]
        lineages.append(Lineage([each.hash for each in _with_and_without_reply(kept)], [each.hash for each in kept]))
    return lineages


def _prefixes(row: Row) -> list[PrefixHash]:
    """One for each message from the first user or tool message on, so a system prompt alone is never a prefix."""
    hasher, characters = hashlib.blake2b(digest_size=8), 0
    prefixes: list[PrefixHash] = []
    for message in () if row.digest else row.messages:
        text = _normalised(message.text)
        hasher.update(text.encode(errors="surrogatepass"))
        characters += len(text) if message.role in ("user", "tool") else 0
        if characters:
            prefixes.append(PrefixHash(_as_int(hasher), message.role != "assistant", characters < SHORT))
    return prefixes


def _with_and_without_reply(prefixes: list[PrefixHash]) -> list[PrefixHash]:
    """The whole row and, if it ends in a reply, the request before it. A logged reply may be cut short or redone."""
    if not prefixes or prefixes[-1].is_request:
        return prefixes[-1:]
    return [prefixes[-1], *[each for each in prefixes if each.is_request][-1:]]


def _normalised(text: str) -> str:
    return "".join(fold(text).split())


def _as_int(hasher: "hashlib.blake2b") -> int:
    return int.from_bytes(hasher.digest(), "big", signed=True)
