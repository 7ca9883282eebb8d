from json import dumps
from pathlib import Path

import probeline
from probeline._util.errors import ProbelineError
from probeline._util.progress import log
from probeline.cli.flags import ColumnFlags, ComputeFlags, Moved, WeightChanges, changed, check_output, options
from probeline.cli.llm_flags import LLMsFlags, QuestionsFlags


def evaluate(
    *paths: Path,
    json: bool = False,
    report: Path | None = None,
    weights: WeightChanges | None = None,
    model: Moved = None,
    questions: QuestionsFlags = None,
    llms: LLMsFlags = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Measure probes on rows that they have not seen.

    Args:
        paths: One or more probe files, then a file of labelled rows or a store.
        json: Print JSON instead of a table.
        report: Also write this HTML file.
    """
    if len(paths) < 2:
        raise ProbelineError("Name one or more probes, then the data: probeline evaluate PROBE... DATA")
    check_output(report, paths, (questions.prompt or []) if questions else [])
    *probes, data = paths
    settings = options(questions, llms, compute, columns)
    result = probeline.evaluate(probes, data, report=report, weights=changed(weights), model=model, **settings)
    print(dumps(result.to_dict(), indent=2) if json else result)
    if report:
        log.info("The report is in %s.", report)
