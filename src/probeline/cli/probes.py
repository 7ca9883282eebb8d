"""Commands that make, use and share a probe."""

import os
from dataclasses import dataclass
from itertools import takewhile
from json import dumps
from pathlib import Path
from typing import Annotated, Any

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
        output: The probe file to write. With --label-column a,b,c, a folder for a.probe, b.probe and c.probe.
        name: The probe's name. Default: the label column, if one is named, or else the file's stem.
    """
    from probeline.training.concepts import probe_paths

    settings = options(activation, training, compute, columns)
    trained: Any = probeline.train(one_or_several(data), name=name, output=output, **settings)
    if not isinstance(trained, dict):
        print(f"{output}: {trained}")
        return
    for column, path in probe_paths(output, list(trained)).items():
        print(f"{path}: {trained[column]}")


def calibrate(
    probe: Path,
    data: Path | None = None,
    /,
    *,
    output: Output,
    max_fpr: float | None = None,
    threshold: float | None = None,
    weights: WeightArgs | None = None,
    model: str | None = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Set a probe's threshold on new traffic, or move it to another model.

    Args:
        probe: A probe file.
        data: A file of rows that the probe has not seen, or a store.
        output: The probe file to write.
        max_fpr: Promise this false-positive rate, with 95% confidence. Rows without a label count as negatives.
        threshold: Flag logits from this one on. It needs no data.
        model: A fine-tune, an adapter or a quantised copy to move the probe to, or its own model's new place.
    """
    from probeline.report.model_change import model_change_text

    check_outputs((output, PROBE), inputs=[data and input_paths(data), model])
    rule: dict[str, Any] = {"max_fpr": max_fpr, "threshold": threshold, "weights": changed(weights)}
    calibrated = probeline.calibrate(probe, data, model=model, **rule, **options(compute, columns))
    calibrated.save(output)
    print(f"{output}: {calibrated}")
    if model and (text := model_change_text(calibrated.record)):
        print(f"\n{text}")


def info(target: Path, /, *, json: bool = False) -> None:
    """Say what a probe or a store holds.

    Args:
        target: A probe file, or a store.
        json: Print JSON instead of a table.
    """
    facts = probeline.info(target)
    print(dumps(facts.to_dict(), indent=2) if json else facts)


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
    *paths: Path,
    text: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    model: ModelFlag = None,
    deferral: DeferralFlags = None,
    llm: LLMFlags = None,
    compute: ComputeFlags = None,
    columns: Annotated[ScoreColumnArgs | None, flags("Columns")] = None,
) -> None:
    """Score rows or one text, as JSON Lines.

    Args:
        paths: One or more probe files, then files or folders of rows, - for standard input, or a store.
        text: One text to score instead.
    """
    from probeline.probe.loading import names_probe

    if not paths:
        raise ProbelineError("Name one or more probes, then the data: probeline score PROBE... DATA")
    probes = [paths[0], *takewhile(names_probe, paths[1:])]
    data = paths[len(probes) :]
    for path in data:
        if not (is_pipe(path) or os.path.exists(path)):  # noqa: PTH110 - a long text must not raise
            raise ProbelineError(f"There is no file or store {str(path)!r}. To score a text, put --text before it.")
    given, settings = one_or_several(data) if data else None, options(deferral, llm, compute, columns)
    for each in probeline.iter_scores(one_or_several(probes), given, text=text, model=model, **settings):
        print(dumps(each.to_dict()), flush=True)


def share(probe: str, place: str, /, *, sharing: Annotated[ShareConfig | None, flags("Sharing")] = None) -> None:
    """Write a probe and its model card to a folder or to the Hugging Face Hub.

    Args:
        probe: A probe file.
        place: A folder, or hf://owner/name.
    """
    probeline.share(probe, place, **options(sharing))
    print(place)
