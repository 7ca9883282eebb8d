"""Finding where a monitor breaks."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.progress import log
from probeline.activations.dataset import open_data
from probeline.data import Columns, json_lines
from probeline.deferral.decide import DeferralConfig
from probeline.llm.config import LLMConfig
from probeline.probe.loading import ProbeLike, as_probe
from probeline.studies.stress.config import RewriteConfig, ShiftConfig, StressConfig
from probeline.studies.stress.custom import Custom, with_custom
from probeline.studies.stress.results import Stress, joined
from probeline.studies.stress.run import rewrite_success, run_stress
from probeline.studies.stress.sample import draw
from probeline.studies.stress.shifts import built_in


def stress(
    probe: ProbeLike,
    data: Any,
    labels: Any = None,
    *,
    add: Custom | Iterable[Custom] = (),
    report: files.PathLike | None = None,
    misses: files.PathLike | None = None,
    augmented: files.PathLike | None = None,
    keep: bool = False,
    model: str | None = None,
    **options: Any,
) -> Stress:
    """Measure a probe, or its cascade, on shifted copies of labelled rows, and on an LLM's rewrites if one is named.

    `add` holds further shifts: functions from text to text, or template files. `report` is an HTML file to write,
    `misses` a JSON Lines file of rows to retrain on, and `augmented` the same after all of `data`. `keep` caches the
    activations. `options` are the fields of `StressConfig`, `ShiftConfig`, `RewriteConfig`, `LLMConfig`,
    `DeferralConfig`, `ComputeConfig` and
    `Columns`.
    """
    stress_config, shift_config, rewrite_config, llm, deferral, compute, columns = parse_options(
        options, StressConfig, ShiftConfig, RewriteConfig, LLMConfig, DeferralConfig, ComputeConfig, Columns
    )
    _check_outputs(report, misses, augmented)
    probe, shifts = as_probe(probe), with_custom(built_in(shift_config), add)
    with open_data(data, columns, "required", labels) as given:
        sample = draw(given.rows, set(probe.seen.tolist()), stress_config)
    if (misses or augmented) and sample.rows[0].split == "test":
        log.warning("Misses on test rows stay test rows, which train does not read. To retrain, add --split train.")
    result = run_stress(
        probe, sample, shifts, stress_config, shift_config, rewrite_config, llm, deferral, compute, model, keep
    )

    if misses is not None:
        files.write(misses, json_lines(result.misses))
    if augmented is not None:
        files.write(augmented, json_lines(joined(given.rows, result.misses)))
    if report is not None:
        from probeline.report.stress import write_report

        write_report(result, report)
    return result


def rewriter_rate(
    probe: ProbeLike, data: Any, labels: Any = None, *, model: str | None = None, **options: Any
) -> Callable[[str], float]:
    """A function from a rewriter's prompt to the share of its tries that succeed, for tuning the prompt.

    Every prompt meets the same rows and seeds. They are validation rows unless `split` says otherwise. `options` are
    the fields of `StressConfig`, `RewriteConfig`, `LLMConfig`, `DeferralConfig`, `ComputeConfig` and `Columns`.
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
    with open_data(data, columns, "required", labels) as given:
        sample = draw(given.rows, set(probe.seen.tolist()), stress_config)
    return rewrite_success(probe, sample, stress_config.seed, rewrite_config, llm, deferral, compute, model)


def _check_outputs(report: files.PathLike | None, *rows: files.PathLike | None) -> None:
    for path in filter(None, rows):
        if Path(path).suffix.lower() != ".jsonl":
            raise ProbelineError(f"The rows are written as JSON Lines, so {path} must end in .jsonl.")
    paths = [Path(path).resolve() for path in (report, *rows) if path]
    if len(set(paths)) < len(paths):
        raise ProbelineError("--report, --misses and --augmented each need a file of their own.")
