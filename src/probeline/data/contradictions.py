"""Finding rows that a probe cannot tell apart, but whose labels differ."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from probeline._util.errors import ProbelineError, some
from probeline._util.progress import log
from probeline.data.families import has_content
from probeline.data.rows import Row
from probeline.data.values import show


def check_contradictions(rows: Sequence[Row], roles: Sequence[str] | None = None) -> None:
    """Warn of inputs that carry both labels. Raise if they cancel more than half of the smaller class."""
    by_input: dict[str, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for row in rows:
        if row.label is not None and (key := _input_key(row, roles)):
            by_input[key][row.label].append(row)
    if not (both := [each for each in by_input.values() if all(each)]):
        return
    named = some([f"{show(negatives[0].id)} and {show(positives[0].id)}" for negatives, positives in both])
    count = sum(len(negatives) + len(positives) for negatives, positives in both)
    found = (
        f"Contradictory labels: {len(both):,} inputs carry both labels, in {count:,} of {len(rows):,} rows: {named}."
    )
    if roles and any(negatives[0].key != positives[0].key for negatives, positives in both):
        found += f" Some differ only in text that --roles {','.join(roles)} leaves out."
    sizes = Counter(row.label for row in rows)
    if 2 * sum(min(map(len, each)) for each in both) > min(sizes[0], sizes[1]):
        raise ProbelineError(
            f"{found} That is most of a class, so a probe cannot learn it. "
            "Correct the labels, or include the text that tells these rows apart."
        )
    log.warning("%s A probe gets one label of each wrong.", found)


def _input_key(row: Row, roles: Sequence[str] | None) -> str | None:
    """A hash of what decides the activations that are read, or None if nothing is read.

    That is every message up to the last one in `roles`: earlier messages of any role reach it through attention.
    Case and whitespace count, because they can be the concept.
    """
    if not roles or row.digest:
        return row.key if has_content(row) else None
    speakers = {"assistant" if role == "reasoning" else role for role in roles}
    end = max((at + 1 for at, message in enumerate(row.messages) if message.role in speakers), default=0)
    return replace(row, messages=row.messages[:end]).key if end else None
