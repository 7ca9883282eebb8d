from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import probeline
from probeline._util.options import COMMAS
from probeline._util.progress import log
from probeline.activations.config import ActivationConfig
from probeline.cli.flags import ColumnFlags, ComputeFlags, Output, check_output, flags, options
from probeline.studies.layers.config import LayersConfig


@dataclass(frozen=True, kw_only=True)
class EachLayer(ActivationConfig):
    layers: Annotated[tuple[int, ...] | None, COMMAS] = None
    """Layers to read, as in 8,15. Layer k is the output of block k, and 0 the embeddings. Default: all of a store's,
    or for rows the embeddings and six more."""


def layers(
    data: Path,
    /,
    *,
    output: Output,
    sweeping: Annotated[LayersConfig | None, flags("Training")] = None,
    reading: Annotated[EachLayer | None, flags("Model")] = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Fit a token probe on the marked tokens at each layer, and test it beside its controls.

    Args:
        data: A file of marked rows, or a store.
        output: The folder for layer-K.probe, layers.csv, layers.png and summary.txt.
    """
    check_output(output / "layers.csv", data)
    result = probeline.layers(data, output, **options(sweeping, reading, compute, columns))
    print(result)
    log.info("The best probe is %s.", output / f"layer-{result.best}.probe")
