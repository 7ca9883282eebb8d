import json
from pathlib import Path

import probeline
from probeline._util.progress import log
from probeline.cli.flags import ColumnFlags, check_output, options
from probeline.cli.llm_flags import LLMsFlags, QuestionsFlags
from probeline.data import Split
from probeline.metrics import ErrorWeights


def judge(
    data: Path,
    /,
    *,
    split: Split | None = None,
    report: Path | None = None,
    weights: ErrorWeights | None = None,
    questions: QuestionsFlags = None,
    llms: LLMsFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Ask an LLM about each row, as JSON Lines.

    Args:
        data: A file of rows.
        split: Judge the rows of this split alone.
        report: Also compare the judges with the labels, in this HTML file.
    """
    check_output(report, data, (questions.prompt or []) if questions else [])
    settings = options(questions, llms, columns)
    for each in probeline.judge(data, split=split, report=report, weights=weights, **settings):
        print(json.dumps(vars(each)))
    if report:
        log.info("The report is in %s.", report)
