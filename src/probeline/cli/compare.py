from dataclasses import dataclass
from json import dumps
from pathlib import Path
from typing import Annotated

import probeline
from probeline._util.progress import log
from probeline.cli.flags import Absent, ColumnFlags, ComputeFlags, Output, ReadingFlags, check_output, flags, options
from probeline.training.config import TrainConfig


@dataclass(frozen=True, kw_only=True)
class Comparing(TrainConfig):
    arch: str | None = None  # type: ignore[assignment]
    """Architectures, as in linear,rolling. Default: all, with those of the files in PROBELINE_TRUST, three swaps and
    attention-long."""
    arch_options: Absent = None


def compare(
    data: Path,
    /,
    *,
    output: Output,
    json: bool = False,
    reading: ReadingFlags = None,
    training: Annotated[Comparing | None, flags("Training")] = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Train architectures on the same rows, and measure them side by side.

    Args:
        data: A file of labelled rows, or a store.
        output: A folder for the probes and the report.
        json: Print JSON instead of a table.
    """
    check_output(output / "report.html", data)
    result = probeline.compare(data, output=output, **options(reading, training, compute, columns))
    print(dumps(result.to_dict(), indent=2) if json else result)
    log.info("The probes and the report are in %s.", output)
