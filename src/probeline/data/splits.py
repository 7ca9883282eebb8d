"""Train, validation and test rows that share no text and no group."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from probeline._util.errors import ProbelineError, some
from probeline._util.progress import log
from probeline.data.rows import Row, Split
from probeline.data.values import fold, show

SHARES: dict[Split, float] = {"train": 0.6, "validation": 0.2, "test": 0.2}
CARVED: dict[Split, float] = {"train": 0.75, "validation": 0.25}
FITTED: tuple[Split, ...] = ("train", "validation")


def fingerprint(row: Row) -> int:
    """A signed 64-bit hash of the row's text, ignoring case and whitespace, or of its imported activations."""
    return _hash(row.digest or "".join(fold(row.text).split()))


def prepare_splits(rows: Sequence[Row], *, seed: int = 0) -> list[Row]:
    """The rows in order, each with a split, and with both classes in train and in validation.

    A row that shares its text or group with an earlier split is left out, with a warning.
    """
    if unlabelled := [row for row in rows if row.label is None]:
        raise ProbelineError(f"Training needs a label on every row. These have none: {_ids(unlabelled)}.")
    _need_both_classes(rows, "The data")
    unsplit = [row for row in rows if row.split is None]
    if 0 < len(unsplit) < len(rows):
        raise ProbelineError(f"These rows have no split: {_ids(unsplit)}. Give one to every row or to none.")

    families = families_of(rows)
    splits = {at: row.split for at, row in enumerate(rows)}
    if unsplit:
        splits.update(_deal(rows, families, SHARES, seed))
    else:
        if leaked := _leaked(rows, families):
            log.warning(
                "Left out %d rows that share a text or group with an earlier split: %s.",
                len(leaked),
                _ids(rows[at] for at in leaked),
            )
            for at in leaked:
                del splits[at]
        if not any(row.split == "validation" for row in rows):
            train = [[at for at in family if splits.get(at) == "train"] for family in families]
            splits.update(_deal(rows, [family for family in train if family], CARVED, seed))

    kept = [rows[at] if rows[at].split == split else replace(rows[at], split=split) for at, split in splits.items()]
    for split in FITTED:
        _need_both_classes([row for row in kept if row.split == split], f"The {split} split")
    return kept


def thirds(rows: Sequence[Row], seed: int = 0) -> list[list[Row]]:
    """Three like parts that share no text and no group."""
    dealt = _deal(rows, families_of(rows), dict.fromkeys(SHARES, 1 / 3), seed)
    return [[row for at, row in enumerate(rows) if dealt[at] == part] for part in SHARES]


def held_out(rows: Sequence[Row], seen: Container[int]) -> list[Row]:
    """The rows that count as evidence about a probe which saw the fingerprints in `seen`."""
    has_splits = any(row.split for row in rows)
    candidates = [at for at, row in enumerate(rows) if row.split == "test" or not has_splits]
    if has_splits and not candidates:
        raise ProbelineError("No row is in the test split. Mark some rows as test, or evaluate on other data.")
    if len(candidates) < len(rows):
        log.info("Evaluating the test split: %d of %d rows.", len(candidates), len(rows))

    known: set[int] = set()
    for family in families_of(rows):
        if any(rows[at].split in FITTED or (_has_content(rows[at]) and fingerprint(rows[at]) in seen) for at in family):
            known.update(family)
    kept = [rows[at] for at in candidates if at not in known]
    if not kept:
        raise ProbelineError(
            "No row is left to evaluate: all share a text or group with rows used in training. Give new rows."
        )
    if len(kept) < len(candidates):
        log.warning(
            "Left out %d rows that share a text or group with training or validation rows: %s.",
            len(candidates) - len(kept),
            _ids(rows[at] for at in candidates if at in known),
        )
    return kept


def one_per_family(rows: Sequence[Row]) -> list[int]:
    """The position of one row from each set that shares a text or group, in an order unrelated to the file's."""

    def luck(at: int) -> int:
        return _hash(f"pick {rows[at].key} {rows[at].id}")

    return sorted((min(family, key=luck) for family in families_of(rows)), key=lambda at: _hash(rows[at].key))


def _has_content(row: Row) -> bool:
    return bool(row.messages or row.digest)


def _hash(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "big", signed=True)


def _ids(rows: Iterable[Row]) -> str:
    return some([show(row.id) for row in rows])


def _need_both_classes(rows: Sequence[Row], what: str) -> None:
    labels = {row.label for row in rows}
    if len(labels) < 2:
        has = f"only one class, label {labels.pop()} (rows {_ids(rows)})" if rows else "no rows"
        raise ProbelineError(
            f"{what} has {has}. Train and validation each need both classes, in different texts and groups."
        )


def families_of(rows: Sequence[Row]) -> list[list[int]]:
    """Positions of the rows that are tied, directly or through others, by a text or a group."""
    parent = list(range(len(rows)))

    def root(at: int) -> int:
        while parent[at] != at:
            parent[at] = parent[parent[at]]
            at = parent[at]
        return at

    first_with: dict[int | str, int] = {}
    for at, row in enumerate(rows):
        for tie in (fingerprint(row) if _has_content(row) else None, row.group):
            if tie is not None and (first := first_with.setdefault(tie, at)) != at:
                parent[root(at)] = root(first)
    families = defaultdict(list)
    for at in range(len(rows)):
        families[root(at)].append(at)
    return list(families.values())


def _leaked(rows: Sequence[Row], families: list[list[int]]) -> list[int]:
    leaked = []
    for family in families:
        present = {rows[at].split for at in family}
        earliest = next(split for split in SHARES if split in present)
        leaked += [at for at in family if rows[at].split != earliest]
    return sorted(leaked)


def _deal(rows: Sequence[Row], families: list[list[int]], shares: dict[Split, float], seed: int) -> dict[int, Split]:
    """Give each family, in seeded order, to the split that is owed most of what the family holds."""
    total = Counter((rows[at].label, rows[at].dataset) for family in families for at in family)

    def turn(family: list[int]) -> tuple[int, int]:
        # Families too big to even out later go first. The order rests on content, never on position.
        members = [rows[at] for at in family]
        big = len(family) > max(1, sum(total[row.label, row.dataset] for row in members) / len(family) / 10)
        name = min(str(fingerprint(row) if _has_content(row) else row.group or row.id) for row in members)
        return -len(family) if big else 0, _hash(f"{seed} {name}")

    owed: dict[Split, dict[object, float]] = {split: defaultdict(float) for split in shares}
    dealt: dict[Split, list[list[int]]] = {split: [] for split in shares}
    for family in sorted(families, key=turn):
        holds: dict[object, float] = defaultdict(float)
        for at in family:
            holds[rows[at].label, rows[at].dataset] += 1
            holds[rows[at].label] += 0.5  # keeps the shares when datasets are too small to divide
        need = {}
        for split, share in shares.items():
            need[split] = 0.0
            for stratum, count in holds.items():
                owed[split][stratum] += share * count
                need[split] += owed[split][stratum] * count
        best = max(need, key=need.__getitem__)
        dealt[best].append(family)
        for stratum, count in holds.items():
            owed[best][stratum] -= count
    for split in FITTED:
        for label in (0, 1):
            _ensure(rows, dealt, split, label)
    return {at: split for split, given in dealt.items() for family in given for at in family}


def _ensure(rows: Sequence[Row], dealt: dict[Split, list[list[int]]], split: Split, label: int) -> None:
    """If a split lacks a class, move in a family that another split can spare."""
    if any(rows[at].label == label for family in dealt[split] for at in family):
        return
    for donor in reversed(dealt):
        classes = [{rows[at].label for at in family} for family in dealt[donor]]
        holders = Counter(held for each in classes for held in each)
        for position, each in enumerate(classes):
            if label in each and (donor == "test" or all(holders[held] > 1 for held in each)):
                dealt[split].append(dealt[donor].pop(position))
                return
