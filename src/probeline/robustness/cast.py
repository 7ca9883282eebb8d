"""The LLMs of an adaptive test, from the settings."""

from dataclasses import dataclass, replace
from functools import cache

from probeline.errors import ProbelineError
from probeline.judge import Judging, Question
from probeline.llm import LLM, Client
from probeline.robustness.rater import COMPARISON, Rater
from probeline.robustness.rewriter import PARAPHRASE, Rewriter
from probeline.robustness.settings import Rewriting, read_text


@dataclass(frozen=True)
class Cast:
    rewriter: Rewriter
    rater: Rater

    @property
    def clients(self) -> list[Client]:
        return list(dict.fromkeys(filter(None, (self.rewriter.client, self.rater.client, self.rater.responder))))


def cast_for(settings: Rewriting, llm: LLM, judging: Judging, saved: Question | None) -> Cast:
    """`saved` is the question in the probe's cascade policy, which the rater asks unless `judging` gives another."""
    by_concept = any(each is not None for each in (judging.prompt, judging.concept, saved))
    if not (by_concept or settings.responder):
        raise ProbelineError(
            'The rater must know what a positive is. Give --concept "ONE LINE" or --prompt FILE, '
            "or name a --responder whose answers it can compare."
        )
    question = judging.question(saved or Question(COMPARISON))
    prompt = read_text(settings.rewriter_prompt, "rewriter's prompt") if settings.rewriter_prompt else PARAPHRASE

    @cache
    def client(name: str | None) -> Client:
        return Client(replace(llm, llm=name))

    responder = client(settings.responder) if settings.responder else None
    rater = client(settings.rater or llm.llm or settings.rewriter)
    return Cast(
        Rewriter(client(settings.rewriter or llm.llm), prompt, settings.rewrite_tokens),
        Rater(rater, question, by_concept, responder, settings.rewrite_tokens),
    )
