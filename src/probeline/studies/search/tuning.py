"""Setting up the tuning of the judge's prompt, or of the rewriter's."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig
from probeline.data import Row
from probeline.data.splits import validation_thirds
from probeline.deferral.decide import DeferralConfig
from probeline.llm.client import Client
from probeline.llm.config import LLMConfig
from probeline.llm.question import JudgeConfig
from probeline.probe.probe import Probe
from probeline.studies.search import evolution, prompts
from probeline.studies.search.config import TuneConfig, WriterConfig
from probeline.studies.search.results import Search
from probeline.studies.search.trials import digest
from probeline.studies.stress.config import RewriteConfig, StressConfig, read_text
from probeline.studies.stress.rewriting import PARAPHRASE
from probeline.studies.stress.run import rewrite_success
from probeline.studies.stress.sample import draw


def run_tuning(
    rows: Sequence[Row],
    output: files.PathLike,
    probe: Probe | None,
    writer: Client,
    settings: TuneConfig,
    writer_config: WriterConfig,
    llm: LLMConfig,
    judge_config: JudgeConfig,
    rewrite_config: RewriteConfig,
    compute: ComputeConfig,
) -> Search:
    """Tune the judge's prompt, or with `probe` the rewriter's, on rows that have their splits."""
    if not all(row.messages for row in rows):
        raise ProbelineError("A prompt is tuned on text, and these rows are activations alone. Give rows of text.")
    # A prompt has no threshold, so two parts of the three give its fitness.
    first, second, checking = validation_thirds(rows, settings.seed)
    parts = [part for part in (first + second, checking, [row for row in rows if row.split == "test"]) if part]
    identity = {**asdict(settings), "trials": None, "data": digest(rows), "llm": llm.llm}

    if probe is None:
        question, client = judge_config.question(), Client(llm)
        start, task = question.prompt, evolution.JUDGE
        measures = [
            prompts.judge_error(client, question, prompts.some_rows(part, settings.rows), settings.weights)
            for part in parts
        ]
        identity |= {"method": "judge", "question": asdict(question)}
    else:
        named = rewrite_config.rewriter_prompt
        start, task = read_text(named, "rewriter's prompt") if named else PARAPHRASE, evolution.REWRITER
        deferral = DeferralConfig(**vars(judge_config))

        def measure(part: Sequence[Row]) -> prompts.PromptScorer:
            config = StressConfig(split=part[0].split or "validation", rows=settings.rows, seed=settings.seed)
            sample = draw(part, set(probe.seen.tolist()), config)
            return prompts.rewriter_error(
                rewrite_success(probe, sample, settings.seed, rewrite_config, llm, deferral, compute, None)
            )

        measures = [measure(part) for part in parts[:2]]
        # The test rows wait until the end.
        measures += [lambda prompt: measure(parts[2])(prompt)] if parts[2:] else []
        asked = judge_config.question().prompt if judge_config.prompt or judge_config.concept else None
        about = {
            "probe": str(probe),
            "rewriting": asdict(replace(rewrite_config, rewriter_prompt=None)),
            "rater": asked,
        }
        identity |= {"method": "rewriter", **about}
    return prompts.tune_prompt(start, task, measures, writer, settings, writer_config, output, identity)
