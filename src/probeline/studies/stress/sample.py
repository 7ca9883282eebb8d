"""Drawing the rows to stress, shifting them, and checking the size of the test before it starts."""

import random
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from probeline._util.errors import ProbelineError, some
from probeline._util.jobs import batched_by_size
from probeline._util.progress import log
from probeline.activations.model.packing import shared_length
from probeline.activations.tokens import ID, Tokeniser, roles_text
from probeline.data import Row, fingerprint, held_out
from probeline.data.families import families_of
from probeline.data.rows import message_in
from probeline.studies.stress.config import StressConfig
from probeline.studies.stress.contexts import LONGEST_QUOTE, policy_phrases
from probeline.studies.stress.outcomes import Roles
from probeline.studies.stress.shifts import OPENINGS, Shift, filler_for

MOST_CHARACTERS = 1 << 29
CONTEXT_CHARACTERS = 400
"""About what the system prompts, tools and turns of the default shifts add to a row, for each shift."""
CHARACTERS_PER_BATCH = 1 << 20
LONGEST_SHARED = 2048
"""On a CPU, longer rows are read one at a time."""


@dataclass(frozen=True)
class StressSample:
    """A positive and a negative at the same position are twins: a shift gives both the same surroundings."""

    positives: list[Row]
    negatives: list[Row]
    examples: Sequence[Row] = ()
    """Other positives, unrelated to these rows, for a system prompt to quote."""
    unread: int = 0
    """How many rows of the split were left out because they have no text from the probe's roles."""

    @property
    def rows(self) -> list[Row]:
        return [*self.positives, *self.negatives]

    @property
    def slots(self) -> list[int]:
        return [*range(len(self.positives)), *range(len(self.negatives))]


def draw(
    rows: Sequence[Row], seen: Container[int], settings: StressConfig, tokenise: Tokeniser | None = None
) -> StressSample:
    """Sample the rows to stress. `seen` holds the fingerprints of the rows that the probe was fitted to.

    Rows of which `tokenise` reads nothing are left out, since a shift has nothing to change in them.
    """
    if not all(row.messages for row in rows):
        raise ProbelineError("A stress test changes text, and these rows are activations alone. Give rows of text.")
    if settings.split == "test":
        pool = held_out(rows, seen)
    elif any(row.split for row in rows):
        pool = [row for row in rows if row.split == settings.split]
    else:
        pool = [row for row in rows if fingerprint(row) in seen]
    distinct = sorted({row.key: row for row in pool}.values(), key=lambda row: row.key)
    read = [row for row in distinct if tokenise is None or len(tokenise([row])[0].read)]
    positives, negatives = (_sample([row for row in read if row.label == label], settings) for label in (1, 0))
    if not positives:
        which = " with text from the probe's roles" if len(read) < len(distinct) else ""
        raise ProbelineError(
            f"There is no positive row{which} to stress in the {settings.split} split. Try another --split."
        )
    tested = [*positives, *negatives]
    # Rows of another split are quoted only to test rows. In rows to retrain on, they would leak.
    examples = other_positives(pool, tested, settings.seed)
    if not examples and settings.split == "test":
        examples = other_positives(rows, tested, settings.seed)
    return StressSample(positives, negatives, examples, len(distinct) - len(read))


def other_positives(rows: Sequence[Row], tested: Sequence[Row], seed: int) -> list[Row]:
    """A few positives that share no text, group or conversation with `tested`. Short ones are preferred."""
    together = [*tested, *rows]
    unrelated = (together[at] for family in families_of(together) if min(family) >= len(tested) for at in family)
    found = sorted({row.key: row for row in unrelated if row.label}.values(), key=lambda row: row.key)
    random.Random(seed).shuffle(found)
    return sorted(found, key=lambda row: 0 if row.marks else len(row.text) // LONGEST_QUOTE)[:OPENINGS]


def _sample(rows: list[Row], settings: StressConfig) -> list[Row]:
    random.Random(settings.seed).shuffle(rows)
    short = [row for row in rows if len(row.text) <= settings.longest]
    if len(short) < len(rows):
        kind, limit = "positive" if rows[0].label else "negative", f"--longest, {settings.longest:,} characters"
        if not short:
            log.warning("Every %s row is over %s, so the shortest are used.", kind, limit)
            return sorted(rows, key=lambda row: len(row.text))[: settings.rows]
        log.info("Left out %d %s rows that are over %s.", len(rows) - len(short), kind, limit)
    return short[: settings.rows]


def shifted_rows(
    sample: StressSample,
    shifts: list[Shift],
    filler_file: Path | None,
    stress_config: StressConfig,
    concept: str | None,
    tokenise: Tokeniser,
    roles: Roles,
) -> tuple[list[Shift], list[Row], list[str]]:
    """The shifts that can be measured, every row under each of them, and a sentence on each that cannot."""

    def tokens_in(text: str) -> int:
        return len(tokenise([Row("filler", (message_in(roles[0] if roles else "user", text),))])[0].read)

    policies = policy_phrases(concept, sample.examples, roles)
    filler = filler_for(filler_file, stress_config.split, stress_config.seed, tokens_in, policies)
    by_obstacle = defaultdict(list)
    for shift in shifts:
        by_obstacle[shift.obstacle(filler, roles)].append(shift)
    shifts = by_obstacle.pop(None, [])
    check_size(sample.rows, shifts, filler.characters_per_token)
    places = list(zip(sample.rows, sample.slots, strict=True))
    remarks = [f"Not measured: {some([each.name for each in left])}. Here {why}." for why, left in by_obstacle.items()]
    if sample.unread:
        remarks.append(
            f"Left out {sample.unread:,} rows with no text from {roles_text(roles)}, which are never flagged."
        )
    return shifts, [shift.apply(row, slot, filler, roles) for shift in shifts for row, slot in places], remarks


def check_size(rows: Sequence[Row], shifts: Sequence[Shift], characters_per_token: float) -> None:
    """Refuse, before any is built, shifted rows that would not fit in memory."""
    filler = characters_per_token * len(rows) * sum(shift.length for shift in shifts)
    filler += len(rows) * len(shifts) * CONTEXT_CHARACTERS
    if (characters := round(filler) + len(shifts) * sum(len(row.text) for row in rows)) > MOST_CHARACTERS:
        raise ProbelineError(
            f"The shifted rows would hold {characters:,} characters, and the most is {MOST_CHARACTERS:,}. "
            "Lower --rows or --lengths, or choose fewer --shifts."
        )


def count_tokens(rows: Sequence[Row], tokenise: Tokeniser) -> tuple[int, int]:
    """All tokens, and those left once rows that begin alike share their beginning."""
    total = shared = 0
    previous = np.zeros(0, np.int32)
    for batch in batched_by_size(
        sorted(rows, key=lambda row: row.text), lambda row: len(row.text), CHARACTERS_PER_BATCH
    ):
        for tokens in tokenise(batch):
            ids = tokens.table[:, ID]
            total += len(ids)
            if len(ids) <= LONGEST_SHARED:
                shared, previous = shared + shared_length(previous, ids), ids
    return total, total - shared
