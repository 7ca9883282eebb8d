"""Labels, splits and kinds, as people spell them."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from probeline._util.errors import ProbelineError, some
from probeline._util.progress import log
from probeline.data.rows import Kind, Split
from probeline.data.values import blank, fold, show, snake

SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "validate", "dev", "development"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
KINDS: dict[str, Kind] = {"positive": "positive", "hard_negative": "hard_negative", "benign": "benign"}
WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "positive"), "1"),
    **dict.fromkeys(("false", "f", "no", "n", "negative"), "0"),
}
DECIMAL_COMMA = re.compile(r",00?$")


@lru_cache(maxsize=256)
def _class_of(label: str) -> str:
    """One name for all the spellings of a class."""
    word = fold(label).replace("\N{MINUS SIGN}", "-")
    try:
        return f"{float(DECIMAL_COMMA.sub('', word)) + 0:.17g}"  # adding 0 turns -0 into 0
    except ValueError:
        return WORDS.get(word, word)


def read_labels(
    values: Sequence[Any], places: Sequence[str], positive: str | None, *, whole: bool = True
) -> list[int | None]:
    """A column of labels as 0, 1, or None where a cell is blank. Unless it is `whole`, more labels may follow."""
    classes = [None if blank(value) else _class_of(str(value)) for value in values]
    first: dict[str, int] = {}
    for position, name in enumerate(classes):
        if name is not None:
            first.setdefault(name, position)
    found = some([f"{show(values[position])} ({places[position]})" for position in first.values()])
    if len(first) > 2:
        raise ProbelineError(
            f"The labels have {len(first):,} values, and a probe tells two apart: {found}. "
            "Merge or correct them, or name another column with --label-column."
        )
    if positive is None and not (first.keys() <= {"0", "1"} or first.keys() <= {"-1", "1"}):
        raise ProbelineError(f"The labels are {found}. Say which one to detect with --positive.")
    one = "1" if positive is None else _class_of(str(positive))
    if positive is not None and first and one not in first:
        problem = f"No label equals --positive {show(positive)}. The labels are {found}."
        if len(first) == 2:
            raise ProbelineError(f"{problem} Name one of them.")
        if whole:
            log.warning("%s All rows count as negative.", problem)
    return [None if name is None else int(name == one) for name in classes]


def read_split(value: Any) -> Split | None:
    if blank(value):
        return None
    if split := SPLITS.get(fold(str(value))):
        return split
    raise ProbelineError(
        f"the split is {show(value)}. Use train, validation or test, or ignore it with --split-column ''"
    )


def read_kind(value: Any, label: int | None) -> Kind | None:
    """The kind given, checked against the label, or else the one that the label implies."""
    if blank(value):
        return None if label is None else "positive" if label else "benign"
    kind = KINDS.get(snake(str(value)))
    if kind is None:
        raise ProbelineError(f"the kind is {show(value)}. Use {', '.join(KINDS)}, or ignore it with --kind-column ''")
    if label is not None and (kind == "positive") != label:
        raise ProbelineError(f"the kind is {kind} but the label means {label}. Correct one of them")
    return kind
