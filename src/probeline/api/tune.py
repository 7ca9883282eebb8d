"""Tuning the judge's prompt, or the rewriter's."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from probeline import files
from probeline.api.inputs import ProbeLike, as_probe, opened
from probeline.api.stress import rewriter_rate
from probeline.cascade import Deferring
from probeline.data import Columns, Row, prepare_splits, to_record
from probeline.errors import ProbelineError
from probeline.judge import Judging
from probeline.llm import LLM, Client
from probeline.robustness.rewriter import PARAPHRASE
from probeline.robustness.settings import Rewriting, read_text
from probeline.search import briefs, prompts
from probeline.search.evolution import writer_for
from probeline.search.journal import digest
from probeline.search.parts import divided
from probeline.search.results import Search
from probeline.search.settings import Tuning, Writing
from probeline.settings import Compute, sort_options


def tune(
    data: Any, output: files.PathLike, labels: Any = None, *, probe: ProbeLike | None = None, **options: Any
) -> Search:
    """Evolve a prompt, and write it to `best.txt` in the folder `output`. Finished trials there are kept.

    It is the judge's prompt, for a lower weighted error. With `probe` it is the rewriter's, for more rewrites that
    this probe misses. `options` are the fields of `Tuning`, `Writing`, `LLM`, `Judging` and `Columns`, and with
    `probe` those of `Rewriting` and `Compute`.
    """
    settings, writing, llm, judging, rewriting, compute, columns = sort_options(
        options, Tuning, Writing, LLM, Judging, Rewriting, Compute, Columns
    )
    if probe is None and rewriting != Rewriting():
        raise ProbelineError("The rewriter is tuned against a probe. Name one with --probe.")
    writer = writer_for(llm, writing)
    with opened(data, columns, "required", labels) as given:
        rows = prepare_splits(given.rows)
    if not all(row.messages for row in rows):
        raise ProbelineError("A prompt is tuned on text, and these rows are activations alone. Give rows of text.")
    # A prompt has no threshold, so two parts of the three give its fitness.
    first, second, checking = divided(rows, settings.seed)
    parts = [part for part in (first + second, checking, [row for row in rows if row.split == "test"]) if part]
    identity = {**asdict(settings), "trials": None, "data": digest(rows), "llm": llm.llm}

    if probe is None:
        question, client = judging.question(), Client(llm)
        start, task = question.prompt, briefs.JUDGE
        measures = [
            prompts.judge_error(client, question, prompts.some_rows(part, settings.rows), settings.weights)
            for part in parts
        ]
        identity |= {"method": "judge", "question": asdict(question)}
    else:
        loaded, named = as_probe(probe), rewriting.rewriter_prompt
        start, task = read_text(named, "rewriter's prompt") if named else PARAPHRASE, briefs.REWRITER
        passed = {**vars(llm), **vars(Deferring(**vars(judging))), **vars(rewriting), **vars(compute)}

        def measure(part: Sequence[Row]) -> prompts.Measure:
            records = [to_record(row) for row in part]
            chosen = {"split": part[0].split, "rows": settings.rows, "seed": settings.seed}
            return prompts.rewriter_error(rewriter_rate(loaded, records, **chosen, **passed))

        measures = [measure(part) for part in parts[:2]]
        # The test rows wait until the end.
        measures += [lambda prompt: measure(parts[2])(prompt)] if parts[2:] else []
        asked = judging.question().prompt if judging.prompt or judging.concept else None
        about = {"probe": str(loaded), "rewriting": asdict(replace(rewriting, rewriter_prompt=None)), "rater": asked}
        identity |= {"method": "rewriter", **about}
    return prompts.tune_prompt(start, task, measures, writer, settings, writing, output, identity)
