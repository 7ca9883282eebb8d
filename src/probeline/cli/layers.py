from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import probeline
from probeline.cli.flags import ColumnFlags, ComputeFlags, Output, ReadingFlags, check_output, options
from probeline.progress import log
from probeline.token_probes.settings import Sweeping


def layers(
    data: Path,
    /,
    *,
    output: Output,
    sweeping: Annotated[Sweeping | None, Parameter(name="*", group="Training")] = None,
    reading: ReadingFlags = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Fit a token probe on the marked tokens at each layer, and test it beside its controls.

    Args:
        data: A store, whose layers are all used, or a file of marked rows. For rows, the layers default to the
            embeddings and six more.
        output: The folder for layer-K.probe, layers.csv, layers.png and summary.txt.
    """
    check_output(output / "layers.csv", data)
    result = probeline.layers(data, output, **options(sweeping, reading, compute, columns))
    print(result)
    log.info("The best probe is %s.", output / f"layer-{result.best}.probe")
