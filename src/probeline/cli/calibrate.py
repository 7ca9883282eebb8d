from pathlib import Path

import probeline
from probeline.cli.flags import ColumnFlags, ComputeFlags, Moved, Output, WeightChanges, changed, check_output, options


def calibrate(
    probe: Path,
    data: Path,
    /,
    *,
    output: Output,
    max_fpr: float | None = None,
    weights: WeightChanges | None = None,
    model: Moved = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Set a probe's threshold on new traffic.

    Args:
        probe: A probe file.
        data: A file of rows that the probe has not seen, or a store.
        output: The probe file to write.
        max_fpr: Promise this false-positive rate, with 95% confidence. Rows without a label count as negatives.
    """
    check_output(output, data)
    moved = probeline.calibrate(
        probe, data, max_fpr=max_fpr, weights=changed(weights), model=model, **options(compute, columns)
    )
    moved.save(output)
    print(f"{output}: {moved}")
