"""Splits and folds that keep each family of related rows in one part."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from probeline._util.errors import ProbelineError, naming, some
from probeline._util.progress import log
from probeline.data.contradictions import check_contradictions
from probeline.data.families import families_of, fingerprint, has_content, hash64, recognised
from probeline.data.rows import Row, Split
from probeline.data.values import show

if TYPE_CHECKING:  # Reading rows needs no NumPy.
    import numpy as np

SHARES: dict[Split, float] = {"train": 0.6, "validation": 0.2, "test": 0.2}
CARVED: dict[Split, float] = {"train": 0.75, "validation": 0.25}
FITTED: tuple[Split, ...] = ("train", "validation")
Classes = Sequence[tuple[Any, ...]]
"""The classes that each row belongs to: its label, or one for each concept that labels it."""


def prepare_splits(rows: Sequence[Row], *, seed: int = 0, roles: Sequence[str] | None = None) -> list[Row]:
    """The rows in order, each with a split, and with both classes in train and in validation.

    A row whose family also lies in an earlier split is left out, with a warning. The probe will read `roles`.
    """
    if unlabelled := [row for row in rows if row.label is None]:
        raise ProbelineError(f"Training needs a label on every row. These have none: {_ids(unlabelled)}.")
    _need_both_classes(rows, "The data")
    check_contradictions(rows, roles)
    return _in_splits(rows, _assigned(rows, [(row.label,) for row in rows], seed))


def shared_splits(
    concepts: Mapping[str, Sequence[Row]], *, seed: int = 0, roles: Sequence[str] | None = None
) -> dict[str, list[Row]]:
    """What `prepare_splits` gives for each concept's labelled rows, with each row in the same split for all.

    Every concept lists the same rows in the same order, each with its label for that concept or with none.
    """
    for name, rows in concepts.items():
        with naming(f"Column {show(name)}"):
            _need_both_classes(labelled := [row for row in rows if row.label is not None], "The data")
            check_contradictions(labelled, roles)
    classes = [
        tuple((number, row.label) for number, row in enumerate(copies) if row.label is not None)
        for copies in zip(*concepts.values(), strict=True)
    ]
    # A row's dataset defaults to its kind, which differs between concepts.
    first = next(iter(concepts.values()))
    splits = _assigned([replace(row, dataset=None) if row.dataset == row.kind else row for row in first], classes, seed)
    found = {}
    for name, rows in concepts.items():
        with naming(f"Column {show(name)}"):
            found[name] = _in_splits(rows, {at: split for at, split in splits.items() if rows[at].label is not None})
    return found


def _assigned(rows: Sequence[Row], classes: Classes, seed: int) -> dict[int, Split | None]:
    """The split of each row that is kept, by position."""
    unsplit = [row for row in rows if row.split is None]
    if 0 < len(unsplit) < len(rows):
        raise ProbelineError(f"These rows have no split: {_ids(unsplit)}. Give one to every row or to none.")

    families = families_of(rows)
    splits = {at: row.split for at, row in enumerate(rows)}
    if unsplit:
        splits.update(_deal_splits(rows, families, SHARES, seed, classes))
    else:
        if leaked := _leaked(rows, families):
            log.warning(
                "Left out %d rows that share a text, group or conversation with an earlier split: %s.",
                len(leaked),
                _ids(rows[at] for at in leaked),
            )
            for at in leaked:
                del splits[at]
        if not any(row.split == "validation" for row in rows):
            train = [[at for at in family if splits.get(at) == "train"] for family in families]
            splits.update(_deal_splits(rows, [family for family in train if family], CARVED, seed, classes))
    return splits


def _in_splits(rows: Sequence[Row], splits: Mapping[int, Split | None]) -> list[Row]:
    kept = [rows[at] if rows[at].split == split else replace(rows[at], split=split) for at, split in splits.items()]
    require_fittable(kept)
    return kept


def require_fittable(rows: Sequence[Row]) -> None:
    for split in FITTED:
        _need_both_classes([row for row in rows if row.split == split], f"The {split} split")


def validation_thirds(rows: Sequence[Row], seed: int) -> list[list[Row]]:
    """The validation rows in three similar parts, each with both classes, that share no text and no group."""
    rows = [row for row in rows if row.split == "validation"]
    dealt = _deal_splits(rows, families_of(rows), dict.fromkeys(SHARES, 1 / 3), seed)
    parts = [[row for at, row in enumerate(rows) if dealt[at] == part] for part in SHARES]
    if any(len({row.label for row in part}) < 2 for part in parts):
        raise ProbelineError(
            "A search divides the validation rows in three, and each part needs both classes, in different texts "
            "and groups. Add validation rows."
        )
    return parts


def family_numbers(rows: Sequence[Row]) -> "np.ndarray":
    """Each row's family. Families are numbered by content, so that the order of the file changes no fold."""
    import numpy as np

    numbers = np.empty(len(rows), int)
    for number, family in enumerate(sorted(families_of(rows), key=lambda each: min(rows[at].key for at in each))):
        numbers[family] = number
    return numbers


def fold_numbers(family: "np.ndarray", labels: "np.ndarray", folds: int, seed: int) -> "np.ndarray":
    """Each row's cross-validation fold, from its family's number and its label."""
    import numpy as np

    counts = np.zeros((family.max() + 1, 2), int)
    np.add.at(counts, (family, labels), 1)
    # Families with both classes, and large ones, go first: they are the hardest to even out later.
    shuffled = np.random.default_rng(seed).permutation(len(counts))
    order = sorted(shuffled, key=lambda each: (not counts[each].all(), -counts[each].sum()))
    # Equal shares need not sum to 1, and whole numbers keep ties exact.
    dealt = _deal([dict(enumerate(counts[each].tolist())) for each in order], [1] * folds, ties_to_smallest=True)
    return np.array(dealt)[np.argsort(order)][family]


def held_out(rows: Sequence[Row], seen: Container[int]) -> list[Row]:
    """The rows that count as evidence about a probe, given its `seen` hashes."""
    has_splits = any(row.split for row in rows)
    candidates = [at for at, row in enumerate(rows) if row.split == "test" or not has_splits]
    if has_splits and not candidates:
        raise ProbelineError("No row is in the test split. Mark some rows as test, or evaluate on other data.")
    if len(candidates) < len(rows):
        log.info("Evaluating the test split: %d of %d rows.", len(candidates), len(rows))

    known: set[int] = set()
    is_seen = list(recognised(rows, seen))
    for family in families_of(rows):
        if any(rows[at].split in FITTED or is_seen[at] for at in family):
            known.update(family)
    kept = [rows[at] for at in candidates if at not in known]
    if not kept:
        raise ProbelineError(
            "No row is left to evaluate: all share a text, group or conversation with rows used in training. "
            "Give new rows."
        )
    if len(kept) < len(candidates):
        log.warning(
            "Left out %d rows that share a text, group or conversation with training or validation rows: %s.",
            len(candidates) - len(kept),
            _ids(rows[at] for at in candidates if at in known),
        )
    return kept


def _ids(rows: Iterable[Row]) -> str:
    return some([show(row.id) for row in rows])


def _need_both_classes(rows: Sequence[Row], what: str) -> None:
    labels = {row.label for row in rows}
    if len(labels) < 2:
        has = f"only one class, label {labels.pop()} (rows {_ids(rows)})" if rows else "no rows"
        raise ProbelineError(
            f"{what} has {has}. Train and validation each need both classes, in different texts and groups."
        )


def _leaked(rows: Sequence[Row], families: list[list[int]]) -> list[int]:
    """The positions of the rows whose family also lies in an earlier split."""
    leaked = []
    for family in families:
        present = {rows[at].split for at in family}
        earliest = next(split for split in SHARES if split in present)
        leaked += [at for at in family if rows[at].split != earliest]
    return sorted(leaked)


def _deal(
    families: Iterable[Mapping[Any, float]], shares: Sequence[float], *, ties_to_smallest: bool = False
) -> list[int]:
    """Give each family in turn to the part that is furthest below its share of the family's strata.

    A family is its count of rows in each stratum. The result holds each family's position in `shares`. A tie goes to
    the first part, or with `ties_to_smallest` to the one with the fewest rows.
    """
    owed: list[dict[Any, float]] = [defaultdict(float) for _ in shares]
    sizes, dealt = [0.0] * len(shares), []
    for counts in families:
        need = [0.0] * len(shares)
        for part, share in enumerate(shares):
            for stratum, count in counts.items():
                owed[part][stratum] += share * count
                need[part] += owed[part][stratum] * count
        best = max(range(len(shares)), key=lambda part: (need[part], -sizes[part] if ties_to_smallest else 0))
        dealt.append(best)
        sizes[best] += sum(counts.values())
        for stratum, count in counts.items():
            owed[best][stratum] -= count
    return dealt


def _deal_splits(
    rows: Sequence[Row], families: list[list[int]], shares: dict[Split, float], seed: int, classes: Classes = ()
) -> dict[int, Split]:
    """Each row's split, by position. Families are dealt in seeded order, stratified by class and dataset."""
    classes = classes or [(row.label,) for row in rows]
    total = Counter((each, rows[at].dataset) for family in families for at in family for each in classes[at])

    def turn(family: list[int]) -> tuple[int, int]:
        # Families too big to even out later go first. The order rests on content, never on position.
        members = [rows[at] for at in family]
        peers = sum(min((total[each, rows[at].dataset] for each in classes[at]), default=len(rows)) for at in family)
        big = len(family) > max(1, peers / len(family) / 10)
        name = min(str(fingerprint(row) if has_content(row) else row.group or row.id) for row in members)
        return -len(family) if big else 0, hash64(f"{seed} {name}")

    def strata(family: list[int]) -> dict[object, float]:
        counts: dict[object, float] = defaultdict(float)
        for at in family:
            for each in classes[at]:
                counts[each, rows[at].dataset] += 1
                counts[each] += 0.5  # keeps the shares when datasets are too small to divide
        return counts

    ordered, splits = sorted(families, key=turn), list(shares)
    dealt: dict[Split, list[list[int]]] = {split: [] for split in splits}
    for family, part in zip(ordered, _deal(map(strata, ordered), list(shares.values())), strict=True):
        dealt[splits[part]].append(family)
    for split in FITTED:
        for wanted in sorted({each for each, _ in total}):
            _ensure(classes, dealt, split, wanted)
    return {at: split for split, given in dealt.items() for family in given for at in family}


def _ensure(classes: Classes, dealt: dict[Split, list[list[int]]], split: Split, wanted: Any) -> None:
    """If a split lacks a class, move in a family that another split can spare."""
    if any(wanted in classes[at] for family in dealt[split] for at in family):
        return
    for donor in reversed(dealt):
        held = [{each for at in family for each in classes[at]} for family in dealt[donor]]
        holders = Counter(each for own in held for each in own)
        for position, own in enumerate(held):
            if wanted in own and (donor == "test" or all(holders[each] > 1 for each in own)):
                dealt[split].append(dealt[donor].pop(position))
                return
