"""Commands that make, use and share a probe."""

import os
from dataclasses import dataclass
from json import dumps
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import probeline
from probeline._util.errors import ProbelineError
from probeline._util.outputs import PROBE, check_outputs
from probeline.cli.flags import (
    ActivationFlags,
    ColumnFlags,
    ComputeFlags,
    DeferralFlags,
    LLMFlags,
    ModelFlag,
    Output,
    TrainingFlags,
    WeightArgs,
    changed,
    flags,
    one_or_several,
    options,
)
from probeline.data import Columns
from probeline.data.readers.containers import is_pipe
from probeline.data.readers.sources import input_paths
from probeline.probe.config import ShareConfig


def train(
    *data: Path,
    output: Output,
    name: str | None = None,
    activation: ActivationFlags = None,
    training: TrainingFlags = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Fit a probe and set its threshold.

    Args:
        data: Files or folders of labelled rows, or a store.
        output: The probe file to write.
        name: The probe's name. Default: the label column, if one is named, or else the file's stem.
    """
    check_outputs((output, PROBE), inputs=[input_paths(data), activation and activation.model])
    probe = probeline.train(one_or_several(data), name=name, **options(activation, training, compute, columns))
    probe.save(output)
    print(f"{output}: {probe}")


def calibrate(
    probe: Path,
    data: Path,
    /,
    *,
    output: Output,
    max_fpr: float | None = None,
    weights: WeightArgs | None = None,
    model: ModelFlag = None,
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
    check_outputs((output, PROBE), inputs=[input_paths(data), model])
    calibrated = probeline.calibrate(
        probe, data, max_fpr=max_fpr, weights=changed(weights), model=model, **options(compute, columns)
    )
    calibrated.save(output)
    print(f"{output}: {calibrated}")


HiddenFlag = Annotated[str | None, Parameter(show=False)]


@dataclass(frozen=True, kw_only=True)
class ScoreColumnArgs(Columns):
    """Scoring reads a text and an id. It takes the other flags unlisted, so that one set serves every command."""

    label_column: HiddenFlag = None
    split_column: HiddenFlag = None
    group_column: HiddenFlag = None
    dataset_column: HiddenFlag = None
    kind_column: HiddenFlag = None
    positive: HiddenFlag = None


def score(
    probe: Path,
    /,
    *data: Path,
    text: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    model: ModelFlag = None,
    deferral: DeferralFlags = None,
    llm: LLMFlags = None,
    compute: ComputeFlags = None,
    columns: Annotated[ScoreColumnArgs | None, flags("Columns")] = None,
) -> None:
    """Score rows or one text, as JSON Lines.

    Args:
        probe: A probe file.
        data: Files or folders of rows, - for standard input, or a store.
        text: One text to score instead.
    """
    for path in data:
        if not (is_pipe(path) or os.path.exists(path)):  # noqa: PTH110 - a long text must not raise
            raise ProbelineError(f"There is no file or store {str(path)!r}. To score a text, put --text before it.")
    given = one_or_several(data) if data else None
    for each in probeline.iter_scores(probe, given, text=text, model=model, **options(deferral, llm, compute, columns)):
        print(dumps(vars(each)), flush=True)


def share(probe: str, place: str, /, *, sharing: Annotated[ShareConfig | None, flags("Sharing")] = None) -> None:
    """Write a probe and its model card to a folder or to the Hugging Face Hub.

    Args:
        probe: A probe file.
        place: A folder, or hf://owner/name.
    """
    probeline.share(probe, place, **options(sharing))
    print(place)
