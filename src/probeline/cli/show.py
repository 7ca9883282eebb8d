from pathlib import Path
from typing import Annotated

import probeline
from probeline._util.errors import ProbelineError
from probeline.cli.flags import ColumnFlags, ComputeFlags, Moved, Output, flags, options
from probeline.report.tokens.config import INDEX, ShowConfig


def show(
    *paths: Path,
    output: Output,
    model: Moved = None,
    showing: Annotated[ShowConfig | None, flags("Pages")] = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Write pages that show each token's score.

    Args:
        paths: One or more probe files, such as one for each layer, then a file of rows or a store.
        output: The folder for the pages. Open its index.html.
    """
    if len(paths) < 2:
        raise ProbelineError("Name one or more probes, then the data: probeline show PROBE... DATA -o DIR")
    *probes, data = paths
    probeline.show(probes, data, output, model=model, **options(showing, compute, columns))
    print(output / INDEX)
