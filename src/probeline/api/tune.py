"""Tuning the judge's prompt, or the rewriter's."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig, parse_options
from probeline.api.inputs import ProbeLike, as_probe, open_data
from probeline.api.stress import rewriter_rate
from probeline.data import Columns, Row, prepare_splits, to_record
from probeline.data.splits import validation_thirds
from probeline.deferral.decide import DeferralConfig
from probeline.llm.client import Client
from probeline.llm.config import LLMConfig
from probeline.llm.question import JudgeConfig
from probeline.studies.search import evolution, prompts
from probeline.studies.search.config import TuneConfig, WriterConfig
from probeline.studies.search.evolution import writer_for
from probeline.studies.search.results import Search
from probeline.studies.search.trials import digest
from probeline.studies.stress.config import RewriteConfig, read_text
from probeline.studies.stress.rewriting import PARAPHRASE


def tune(
    data: Any, output: files.PathLike, labels: Any = None, *, probe: ProbeLike | None = None, **options: Any
) -> Search:
    """Evolve a prompt, and write it to `best.txt` in the folder `output`. Finished trials there are kept.

    It is the judge's prompt, for a lower weighted error. With `probe` it is the rewriter's, for more rewrites that
    this probe misses. `options` are the fields of `TuneConfig`, `WriterConfig`, `LLMConfig`, `JudgeConfig` and
    `Columns`, and with
    `probe` those of `RewriteConfig` and `ComputeConfig`.
    """
    settings, writing, llm, judging, rewriting, compute, columns = parse_options(
        options, TuneConfig, WriterConfig, LLMConfig, JudgeConfig, RewriteConfig, ComputeConfig, Columns
    )
    if probe is None and rewriting != RewriteConfig():
        raise ProbelineError("The rewriter is tuned against a probe. Name one with --probe.")
    writer = writer_for(llm, writing)
    with open_data(data, columns, "required", labels) as given:
        rows = prepare_splits(given.rows)
    if not all(row.messages for row in rows):
        raise ProbelineError("A prompt is tuned on text, and these rows are activations alone. Give rows of text.")
    # A prompt has no threshold, so two parts of the three give its fitness.
    first, second, checking = validation_thirds(rows, settings.seed)
    parts = [part for part in (first + second, checking, [row for row in rows if row.split == "test"]) if part]
    identity = {**asdict(settings), "trials": None, "data": digest(rows), "llm": llm.llm}

    if probe is None:
        question, client = judging.question(), Client(llm)
        start, task = question.prompt, evolution.JUDGE
        measures = [
            prompts.judge_error(client, question, prompts.some_rows(part, settings.rows), settings.weights)
            for part in parts
        ]
        identity |= {"method": "judge", "question": asdict(question)}
    else:
        loaded, named = as_probe(probe), rewriting.rewriter_prompt
        start, task = read_text(named, "rewriter's prompt") if named else PARAPHRASE, evolution.REWRITER
        passed = {**vars(llm), **vars(DeferralConfig(**vars(judging))), **vars(rewriting), **vars(compute)}

        def measure(part: Sequence[Row]) -> prompts.PromptScorer:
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
