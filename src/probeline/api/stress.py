"""Finding where a monitor breaks."""

import os
from collections.abc import Iterable
from typing import Unpack

from probeline._util import files
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.outputs import MISSES, REPORT, augmented_rows, check_outputs
from probeline._util.progress import log
from probeline.api.options import Data, LabelValues, RewriterRateKwargs, StressKwargs
from probeline.data import Columns, json_lines, to_record
from probeline.data.readers.sources import input_paths
from probeline.deferral.decide import DeferralConfig
from probeline.llm.config import LLMConfig
from probeline.probe.labels import rows_labelled_for
from probeline.probe.loading import ProbeLike, as_probe
from probeline.studies.stress.config import RewriteConfig, ShiftConfig, StressConfig
from probeline.studies.stress.results import Stress, joined
from probeline.studies.stress.run import RewriteSuccess, rewrite_success, run_stress, sample_for
from probeline.studies.stress.shifts import Custom, built_in, with_custom


def stress(
    probe: ProbeLike,
    data: Data,
    labels: LabelValues = None,
    *,
    add: Custom | Iterable[Custom] = (),
    report: files.PathLike | None = None,
    misses: files.PathLike | None = None,
    augmented: files.PathLike | None = None,
    keep: bool = False,
    model: str | None = None,
    **options: Unpack[StressKwargs],
) -> Stress:
    """Measure a probe, or its cascade, on shifted copies of rows, and on an LLM's rewrites if one is named.

    Args:
        probe: A probe, or the path of its file.
        data: Labelled rows, or a store.
        labels: One label for each array, text or conversation in `data`.
        add: Further shifts: functions from text to text, or template files.
        report: An HTML file to write.
        misses: A JSON Lines file for the rows to retrain on.
        augmented: A JSON Lines file for all of `data` and then those rows.
        keep: Cache the activations.
        model: Where the probe's model is now, if it has moved.
        **options: The fields of `StressConfig`, `ShiftConfig`, `RewriteConfig`, `LLMConfig`, `DeferralConfig`,
            `ComputeConfig` and `Columns`.

    Returns:
        The result, to print, with `to_dict()` and the `misses` to retrain on.

    Example:
        >>> print(probeline.stress("my.probe", "rows.jsonl", rows=4, shifts=["typos"], add=str.title))
    """
    stress_config, shift_config, rewrite_config, llm, deferral, compute, columns = parse_options(
        options, StressConfig, ShiftConfig, RewriteConfig, LLMConfig, DeferralConfig, ComputeConfig, Columns
    )
    added = [add] if callable(add) or isinstance(add, str | os.PathLike) else list(add)
    inputs = [probe, input_paths(data), model, added, shift_config, rewrite_config, deferral]
    probe, shifts = as_probe(probe), with_custom(built_in(shift_config), added)
    rows = rows_labelled_for(probe, data, columns, labels)
    sample = sample_for(probe, rows, stress_config, compute, model)
    check_outputs((report, REPORT), (misses, MISSES), (augmented, augmented_rows(map(to_record, rows))), inputs=inputs)
    if (misses or augmented) and sample.rows[0].split == "test":
        log.warning("Misses on test rows stay test rows, which train does not read. To retrain, add --split train.")
    result = run_stress(
        probe, sample, shifts, stress_config, shift_config, rewrite_config, llm, deferral, compute, model, keep
    )

    if misses is not None:
        files.write(misses, json_lines(result.misses))
    if augmented is not None:
        files.write(augmented, json_lines(joined(rows, result.misses)))
    if report is not None:
        from probeline.report.stress import write_report

        write_report(result, report)
    return result


def rewriter_rate(
    probe: ProbeLike,
    data: Data,
    labels: LabelValues = None,
    *,
    model: str | None = None,
    **options: Unpack[RewriterRateKwargs],
) -> RewriteSuccess:
    """Measure prompts for the rewriter. Every prompt meets the same rows and seeds.

    Args:
        probe: A probe, or the path of its file.
        data: Labelled rows, or a store. The validation rows are used unless `split` says otherwise.
        labels: One label for each array, text or conversation in `data`.
        model: Where the probe's model is now, if it has moved.
        **options: The fields of `StressConfig`, `RewriteConfig`, `LLMConfig`, `DeferralConfig`, `ComputeConfig` and
            `Columns`.

    Returns:
        A function from a prompt to the share of its tries that succeed. If its `lower_bound` is true, the rater is the
        cascade's own judge, and the true share may be higher.

    Example:
        >>> from probeline.api.stress import rewriter_rate
        >>> rate = rewriter_rate(
        ...     "my.probe", "rows.jsonl", rows=4, tries=1,
        ...     llm="my-llm", endpoint="http://127.0.0.1:8080/v1", concept="asks for health advice",
        ... )
        >>> print(rate("Say this in other words."))
    """
    stress_config, rewrite_config, llm, deferral, compute, columns = parse_options(
        {"split": "validation", **options},
        StressConfig,
        RewriteConfig,
        LLMConfig,
        DeferralConfig,
        ComputeConfig,
        Columns,
    )
    probe = as_probe(probe)
    rows = rows_labelled_for(probe, data, columns, labels)
    sample = sample_for(probe, rows, stress_config, compute, model)
    return rewrite_success(probe, sample, stress_config.seed, rewrite_config, llm, deferral, compute, model)
