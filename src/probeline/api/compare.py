"""Training every architecture on the same rows, and measuring them side by side."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from probeline._util import files
from probeline._util.cluster import mapper_for
from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.outputs import PROBE, REPORT, check_outputs
from probeline._util.progress import log
from probeline.activations.config import ActivationConfig
from probeline.activations.dataset import Dataset, open_data, roles_of, source_of
from probeline.api.options import CompareKwargs, Data, LabelValues
from probeline.data import Columns, prepare_splits
from probeline.data.readers.sources import input_paths
from probeline.evaluation import Evaluation
from probeline.evaluation.probes import evaluate_probes
from probeline.training.compare import architecture_names, train_each
from probeline.training.config import TrainConfig
from probeline.training.fitting import plan_validation


def compare(
    data: Data,
    labels: LabelValues = None,
    *,
    arch: str | Sequence[str] | None = None,
    output: files.PathLike | None = None,
    **options: Unpack[CompareKwargs],
) -> Evaluation:
    """Train architectures on the same rows, and measure them on the test split.

    Args:
        data: Labelled rows, a store, or arrays.
        labels: One label for each array, text or conversation in `data`.
        arch: The architectures. Default: all of them, three swaps, and attention with long rows.
        output: A folder for the probes and the report.
        **options: The fields of `TrainConfig`, `ActivationConfig`, `ComputeConfig` and `Columns`.

    Returns:
        The evaluation of every architecture.

    Example:
        >>> print(probeline.compare("store", arch=["linear", "ema"], seeds=1))
    """
    settings, activation, compute, columns = parse_options(
        options, TrainConfig, ActivationConfig, ComputeConfig, Columns
    )
    if settings.arch_options:
        raise ProbelineError("compare trains each architecture as it is. To set options, use train and then evaluate.")
    names, probes = architecture_names(arch), {}
    paths = {} if output is None else {name: Path(output, f"{name.replace(':', '-as-')}.probe") for name in names}
    report = None if output is None else Path(output, "report.html")
    check_outputs(
        (report, REPORT), *((path, PROBE) for path in paths.values()), inputs=[input_paths(data), activation.model]
    )
    with open_data(data, columns, "required", labels) as given, mapper_for(compute.ray) as mapper:
        rows = prepare_splits(given.rows, roles=roles_of(given, activation))
        if not any(row.split == "test" for row in rows):
            raise ProbelineError("compare needs rows whose split is test. Mark some, or leave the split column out.")
        plan_validation(rows, settings)
        store = given.stored(
            rows, source_of(given, activation, compute, settings.pick_layer), compute, mapper, allow_empty=True
        )
        fitted = store.select([row for row in rows if row.split != "test"])
        for name, probe in train_each(names, fitted, settings, compute.device, mapper):
            log.info("%s: %s", name, probe.record.operating_point)
            probes[name] = probe
            if name in paths:
                probe.save(paths[name])
        named = list(probes.items())
        evaluation = evaluate_probes(
            named, Dataset(store.rows, store), named[0][1].record.weights, ComputeConfig(device=compute.device)
        )
    if report is not None:
        from probeline.report import write_report

        write_report(evaluation, report)
    return evaluation
