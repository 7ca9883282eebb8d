from pathlib import Path

import probeline
from probeline.cli.flags import ColumnFlags, ComputeFlags, Output, ReadingFlags, TrainingFlags, check_output, options


def train(
    data: Path,
    /,
    *,
    output: Output,
    reading: ReadingFlags = None,
    training: TrainingFlags = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Fit a probe and set its threshold.

    Args:
        data: A file of labelled rows, or a store.
        output: The probe file to write.
    """
    check_output(output, data)
    probe = probeline.train(data, **options(reading, training, compute, columns))
    probe.save(output)
    print(f"{output}: {probe}")
