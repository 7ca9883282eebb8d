from json import dumps
from pathlib import Path

import probeline
from probeline.cli.flags import ColumnFlags, ComputeFlags, Output, ReadingFlags, TrainingFlags, check_output, options
from probeline.progress import log


def compare(
    data: Path,
    /,
    *,
    output: Output,
    json: bool = False,
    reading: ReadingFlags = None,
    training: TrainingFlags = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Train every architecture, and measure them side by side.

    Args:
        data: A file of labelled rows, or a store.
        output: A folder for the probes and the report.
        json: Print JSON instead of a table.
    """
    check_output(output / "report.html", data)
    result = probeline.compare(data, output=output, **options(reading, training, compute, columns))
    print(dumps(result.to_dict(), indent=2) if json else result)
    log.info("The probes and the report are in %s.", output)
