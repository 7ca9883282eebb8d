"""Training a probe for each of several label columns, from one extraction and one split."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from probeline._util import outputs
from probeline._util.errors import ProbelineError
from probeline._util.files import PathLike
from probeline.data import Row
from probeline.data.columns import listed_columns
from probeline.data.concepts import has_column, labelled_by
from probeline.data.splits import shared_splits
from probeline.data.values import fold, show

UNSAFE = re.compile(r"[^\w. +-]+")


def concept_columns(given: str | Sequence[str], rows: Sequence[Row]) -> list[str] | None:
    """The columns that the user listed. None for one column, even if its name holds a comma."""
    if isinstance(given, str) and ("," not in given or has_column(rows, given)):
        return None
    names = listed_columns(given) if isinstance(given, str) else list(given)
    if not names or len(set(map(fold, names))) < len(names):
        raise ProbelineError(f"--label-column must list each column once, not {show(given)}.")
    return names


def concept_rows(
    rows: Sequence[Row], names: Sequence[str], positive: str | None, roles: Sequence[str] | None
) -> dict[str, list[Row]]:
    """For each column, the rows that fill it, with that label. A row has the same split in all."""
    return shared_splits({name: labelled_by(rows, name, positive) for name in names}, roles=roles)


def fitted_rows(concepts: Mapping[str, Sequence[Row]]) -> list[Row]:
    """One row for each conversation that some probe is trained or thresholded on."""
    return list({row.key: row for rows in concepts.values() for row in rows if row.split != "test"}.values())


def probe_paths(folder: PathLike, names: Sequence[str]) -> dict[str, Path]:
    """Each concept's file. What is not safe in a file's name, such as the slash in a/b, becomes a hyphen."""
    outputs.check_folder(Path(folder), "the probes", names=())
    return {name: Path(folder, f"{UNSAFE.sub('-', name).strip('-. ') or 'concept'}.probe") for name in names}
