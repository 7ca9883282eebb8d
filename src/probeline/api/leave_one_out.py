"""Measuring a way of training on sources that it has not seen."""

from typing import Unpack

from probeline._util import files
from probeline._util.cluster import mapper_for
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.outputs import REPORT, check_outputs
from probeline._util.progress import log
from probeline.activations.config import ActivationConfig
from probeline.activations.dataset import Dataset, open_data, open_unlabelled, roles_of, source_of
from probeline.activations.store.store import is_store
from probeline.api.options import Data, LabelValues, TrainKwargs
from probeline.architectures import build
from probeline.data import Columns
from probeline.data.concepts import labelled_by
from probeline.data.readers.sources import input_paths
from probeline.evaluation import Scored
from probeline.evaluation.formatting import visible
from probeline.evaluation.left_out import LeaveOneOut, SourceFold, measure_folds, source_folds
from probeline.evaluation.probes import scored
from probeline.training.config import TrainConfig
from probeline.training.fitting import fit, plan_validation


def leave_one_out(
    data: Data, labels: LabelValues = None, *, report: files.PathLike | None = None, **options: Unpack[TrainKwargs]
) -> LeaveOneOut:
    """Train without each `dataset` in turn, and test on it. This is `evaluate --leave-one-out`.

    Args:
        data: Labelled rows (then `model` is required), or a store, with two or more values of `dataset`.
        labels: One label for each array, text or conversation in `data`.
        report: An HTML file to write.
        **options: Those of `train`: the fields of `TrainConfig`, `ActivationConfig`, `ComputeConfig` and `Columns`.

    Returns:
        AUROC, misses and false alarms on each source, and their means, to print or to turn into data with `to_dict()`.

    Example:
        >>> from probeline.data import read_rows
        >>> rows = [
        ...     {"text": row.text, "label": row.label, "dataset": "short" if len(row.text) < 50 else "long"}
        ...     for row in read_rows("rows.jsonl")
        ... ]
        >>> print(probeline.leave_one_out(rows, model="HuggingFaceTB/SmolLM2-135M-Instruct", arch="linear").mean.auroc)
    """
    settings, activation, compute, columns = parse_options(
        options, TrainConfig, ActivationConfig, ComputeConfig, Columns
    )
    check_outputs((report, REPORT), inputs=[input_paths(data), activation.model])
    # A store keeps further label columns among its rows' extras.
    column = columns.label_column if labels is None and is_store(data) else None
    with open_unlabelled(data, columns, [column]) if column else open_data(data, columns, "required", labels) as given:
        rows = labelled_by(given.rows, column, columns.positive) if column else given.rows
        rows = [row for row in rows if row.label is not None]
        # Whatever can be refused is refused before the long part.
        folds, untrainable = source_folds(rows, roles_of(given, activation))
        build(settings.arch, [0], 1, settings.arch_options)
        for fold in folds:
            plan_validation(fold.fitted, settings)
        source = source_of(given, activation, compute, settings.pick_layer)
        with mapper_for(compute.ray) as mapper:
            store = given.stored(given.rows, source, compute, mapper, allow_empty=True)

            def train_and_score(fold: SourceFold) -> Scored:
                log.info("Training without %s, on %d rows.", visible(fold.name), len(fold.fitted))
                probe = fit(store.select(fold.fitted), settings, compute.device, mapper)
                return scored("probe", probe, Dataset(store.rows, store), fold.tested, compute, None, mapper)

            result = measure_folds(folds, untrainable, train_and_score, settings.weights)
    if report is not None:
        from probeline.report.left_out import write_report

        write_report(result, report)
    return result
