from json import dumps
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import probeline
from probeline._util.progress import log
from probeline.cli.flags import ColumnFlags, ComputeFlags, Moved, check_output, flags, group, options
from probeline.cli.llm_flags import DeferringFlags, LLMFlags
from probeline.studies.stress.config import RewriteConfig, ShiftConfig, StressConfig


def stress(
    probe: Path,
    data: Path,
    /,
    *,
    json: bool = False,
    report: Path | None = None,
    misses: Path | None = None,
    augmented: Path | None = None,
    keep: bool = False,
    model: Moved = None,
    sampling: Annotated[StressConfig | None, flags("Rows")] = None,
    shifting: Annotated[ShiftConfig | None, flags("Shifts")] = None,
    add: Annotated[list[str] | None, Parameter(group=group("Shifts"))] = None,
    rewriting: Annotated[RewriteConfig | None, flags("Rewrites")] = None,
    llm: LLMFlags = None,
    deferring: DeferringFlags = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Find where a monitor breaks: in long text, in dialogues, under changed spelling, and under an LLM's rewrites.

    Args:
        probe: A probe file. Its cascade policy is tested with it.
        data: A file of labelled rows, or a store.
        json: Print JSON instead of a table.
        report: Also write this HTML file.
        misses: Write the mistakes to this .jsonl file, as rows to retrain on.
        augmented: Write all of the data and then the mistakes to this .jsonl file.
        keep: Cache the activations, so that retraining and the next probe's test need not compute them again.
        add: A shift of your own: a template file that holds {text}, or FILE.py:FUNCTION. May be repeated.
    """
    settings = options(sampling, shifting, rewriting, llm, deferring, compute, columns)
    inputs = [probe, data, *map(Path, add or ()), *(each for each in settings.values() if isinstance(each, Path))]
    outputs = {"report": report, "misses": misses, "augmented": augmented}
    for output in outputs.values():
        check_output(output, inputs)
    result = probeline.stress(probe, data, add=add or (), keep=keep, model=model, **outputs, **settings)
    print(dumps(result.to_dict(), indent=2) if json else result)
    for output in filter(None, outputs.values()):
        log.info("Wrote %s.", output)
