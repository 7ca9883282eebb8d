"""Training a probe, or one for each of several label columns."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, overload

from probeline._util import files
from probeline._util.cluster import mapper_for
from probeline._util.errors import ProbelineError, naming
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.outputs import PROBE, check_outputs
from probeline._util.progress import log
from probeline.activations.config import ActivationConfig
from probeline.activations.dataset import Dataset, open_data, open_unlabelled, roles_of, source_of
from probeline.activations.extractor import extractor_for
from probeline.activations.store.store import is_store
from probeline.api.options import Data, LabelValues, TrainKwargs, TrainSeveralKwargs
from probeline.architectures import build
from probeline.data import Columns, Row, prepare_splits
from probeline.data.columns import listed_columns
from probeline.data.concepts import labelled_by
from probeline.data.readers.sources import input_paths
from probeline.data.values import show
from probeline.probe.probe import Probe
from probeline.probe.reference import with_reference
from probeline.training.concepts import concept_columns, concept_rows, fitted_rows, probe_paths
from probeline.training.config import TrainConfig
from probeline.training.fitting import fit, plan_validation


@overload
def train(
    data: Data,
    labels: LabelValues = None,
    *,
    name: str | None = None,
    output: files.PathLike | None = None,
    **options: Unpack[TrainKwargs],
) -> Probe: ...
@overload
def train(
    data: Data,
    *,
    label_column: list[str] | tuple[str, ...],
    output: files.PathLike | None = None,
    **options: Unpack[TrainSeveralKwargs],
) -> dict[str, Probe]: ...
def train(  # type: ignore[misc]
    data: Data,
    labels: LabelValues = None,
    *,
    name: str | None = None,
    output: files.PathLike | None = None,
    **options: Unpack[TrainKwargs],
) -> Probe | dict[str, Probe]:
    """Fit a probe and set its threshold. Test rows are not read.

    With a list as `label_column`, fit one for each column, from one extraction and one split. An empty cell then
    means unknown.

    Args:
        data: Labelled rows (then `model` is required), a store, or arrays.
        labels: One label for each array, text or conversation in `data`.
        name: The probe's name. Default: `label_column`, or else the stem of the file that it is first saved to.
        output: A file to save the probe in, or a folder for several.
        **options: The fields of `TrainConfig`, `ActivationConfig`, `ComputeConfig` and `Columns`.

    Returns:
        The probe, or for a list of columns a dictionary of probes by column.

    Example:
        >>> probe = probeline.train("rows.jsonl", model="HuggingFaceTB/SmolLM2-135M-Instruct", arch="linear")
        >>> probe.save("linear.probe")
    """
    asked: Any = options.get("label_column")
    is_list = isinstance(asked, list | tuple)
    settings, activation, compute, columns = parse_options(
        {**options, "label_column": ",".join(map(str, asked)) if is_list else asked},
        *(TrainConfig, ActivationConfig, ComputeConfig, Columns),
    )
    if name is not None and not name.strip():
        raise ProbelineError("--name is empty. Give a name, or leave it out.")
    # Only the data can tell a list of columns from one whose name holds a comma. A store holds them all as extras.
    in_extra = labels is None and (is_list or bool(asked and ("," in asked or is_store(data))))
    if is_list and labels is not None:
        raise ProbelineError("Several probes need a column of labels each. Leave `labels` out.")
    inputs = [input_paths(data), activation.model]
    if not in_extra:
        check_outputs((output, PROBE), inputs=inputs)
    listed = asked if is_list else [asked, *listed_columns(asked or "")]
    with open_unlabelled(data, columns, listed) if in_extra else open_data(data, columns, "required", labels) as given:
        roles = roles_of(given, activation)
        if in_extra and (several := concept_columns(asked, given.rows)):
            if name is not None:
                raise ProbelineError("Each of several probes is named after its column. Leave out --name.")
            paths = {} if output is None else probe_paths(output, several)
            concepts = concept_rows(given.rows, several, columns.positive, roles)
        else:
            several, paths = None, {} if output is None else {asked: Path(output)}
            rows = labelled_by(given.rows, asked, columns.positive) if in_extra else given.rows
            concepts = {asked: prepare_splits(rows, roles=roles)}
        check_outputs(*((path, PROBE) for path in paths.values()), inputs=inputs)
        probes = {}
        for column, probe in _fit_each(given, concepts, settings, activation, compute):
            facts = {"name": name or column or None, "label_column": column or None, "positive": columns.positive}
            probes[column] = replace(probe, record=replace(probe.record, **facts))
            if column in paths:
                probes[column].save(paths[column])
    return probes if several else probes[asked]


def _fit_each(
    given: Dataset,
    concepts: Mapping[str, Sequence[Row]],
    settings: TrainConfig,
    activation: ActivationConfig,
    compute: ComputeConfig,
) -> Iterator[tuple[str, Probe]]:
    """A probe for each set of rows with splits. Their activations are extracted together."""

    def named(column: str) -> AbstractContextManager[None]:
        return naming(f"Column {show(column)}") if len(concepts) > 1 else nullcontext()

    # Whatever can be refused is refused before the long part.
    build(settings.arch, [0], 1, settings.arch_options)
    for column, rows in concepts.items():
        with named(column):
            plan_validation(rows, settings)
    source = source_of(given, activation, compute, settings.pick_layer)
    with mapper_for(compute.ray) as mapper:
        store = given.stored(fitted_rows(concepts), source, compute, mapper, allow_empty=True)
        for column, rows in concepts.items():
            if len(concepts) > 1:
                log.info("Training the probe for %s, which %d rows have a label for.", show(column), len(rows))
            with named(column):
                probe = fit(
                    store.select([row for row in rows if row.split != "test"]), settings, compute.device, mapper
                )
            if given.store is None:
                probe = with_reference(probe, extractor_for(source, compute.device), mapper)
            yield column, probe
