"""Evolving a text, code or prompt, with an LLM.

OpenEvolve keeps the population (islands and MAP-Elites), picks parents, writes the prompts and applies the edits. Its
own runner is not used: there one candidate can hang or end all later ones, and an unset endpoint means OpenAI's.
"""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from probeline.errors import require
from probeline.llm import LLM, Client, Reply, Request, stop_at_outage
from probeline.llm.exchange import OUTAGES
from probeline.search.settings import Writing
from probeline.search.trials import Candidate, Failed, Trial, failed

ISLANDS, TRIALS_BETWEEN_MIGRATIONS, SHOWN_FAILURES = 3, 30, 3
LONGEST_TEXT = 20_000


def writer_for(llm: LLM, writing: Writing) -> Client:
    require("openevolve", "search")
    return Client(replace(llm, llm=writing.writer or llm.llm))


@dataclass(frozen=True)
class Evolution:
    client: Client
    task: str
    """What the LLM is told about the problem."""
    start: str
    """The text of trial 0."""
    language: str
    measure: Callable[[Sequence[Candidate]], Iterable[Trial]]
    max_tokens: int
    seed: int

    def __call__(self, numbers: Sequence[int], history: Sequence[Trial]) -> Iterator[Trial]:
        """One round. The population is rebuilt from `history`, so the journal is all the state there is."""
        with _seeded(self.seed):
            population = self._population(history)
        asked = [self._ask(number, population, history) for number in numbers]
        replies = self.client.complete_all([request for _, request in asked], "Writing candidates")
        texts, written = {self.start, *(each.candidate.text for each in history)}, []
        for number, (parent, _), reply in zip(numbers, asked, replies, strict=True):
            candidate = Candidate(number=number, parent=parent.metadata["trial"])
            if reply.failure in OUTAGES:
                continue
            try:
                candidate = replace(candidate, text=self._edited(parent.code, reply))
                if candidate.text in texts:
                    raise Failed("unchanged", "The same text has been tried before.")
            except Failed as failure:
                yield failed(candidate, failure)
            else:
                texts.add(candidate.text)
                written.append(candidate)
        yield from self.measure(written)
        stop_at_outage("writer", (reply.why for reply in replies))

    def _population(self, history: Sequence[Trial]) -> Any:
        from openevolve.config import DatabaseConfig
        from openevolve.database import Program, ProgramDatabase

        population = ProgramDatabase(DatabaseConfig(num_islands=ISLANDS, random_seed=None, log_prompts=False))
        for trial in history:
            text = self.start if trial.number == 0 else trial.candidate.text
            if text is None or trial.failure:
                continue
            # The held-out error is no part of this, so the LLM never sees it.
            metrics = {"combined_score": 1 - trial.fitness, **trial.rates}
            for island in range(ISLANDS) if trial.number == 0 else [trial.number % ISLANDS]:
                about = {"trial": trial.number}
                program = Program(
                    f"{trial.number}-{island}", text, language=self.language, metrics=metrics, metadata=about
                )
                population.add(program, trial.number, island)
            if trial.number and trial.number % TRIALS_BETWEEN_MIGRATIONS == 0:
                population.migrate_programs()
        return population

    def _ask(self, number: int, population: Any, history: Sequence[Trial]) -> tuple[Any, Request]:
        from openevolve.config import PromptConfig
        from openevolve.prompt.sampler import PromptSampler

        seed, island = (self.seed * 1_000_003 + number) % 2**31, number % ISLANDS
        failures = [each for each in history if each.failure][-SHOWN_FAILURES:]
        with _seeded(seed):
            parent, others = population.sample_from_island(island, 2)
            best = [each.to_dict() for each in population.get_top_programs(2, island_idx=island)]
            config = PromptConfig(system_message=self.task, suggest_simplification_after_chars=LONGEST_TEXT // 4)
            prompt = PromptSampler(config).build_prompt(
                current_program=parent.code,
                parent_program=parent.code,
                program_metrics=parent.metrics,
                previous_programs=best,
                top_programs=best,
                inspirations=[each.to_dict() for each in others],
                language=self.language,
                evolution_round=number,
                diff_based_evolution=self.language == "python",
                program_artifacts={f"Earlier trial {each.number}, {each.failure}": each.detail for each in failures},
                feature_dimensions=population.config.feature_dimensions,
            )
        turns = [{"role": role, "content": prompt[role]} for role in ("system", "user")]
        return parent, Request(turns, self.max_tokens, temperature=0.8, seed=seed)

    def _edited(self, parent: str, reply: Reply) -> str:
        """The parent after the reply's edits, or the whole text that the reply gives in a fence."""
        from openevolve.utils.code_utils import apply_diff_blocks, extract_diffs, parse_full_rewrite

        if reply.failure:
            raise Failed("no answer", reply.why)
        if len(reply.text) > 10 * LONGEST_TEXT:
            raise Failed("too large", f"The answer has over {10 * LONGEST_TEXT:,} characters.")
        try:
            edits = extract_diffs(reply.answer)
        except ValueError as error:
            raise Failed("no answer", str(error)) from error
        if edits:
            text, applied = apply_diff_blocks(parent, edits)
            if applied < len(edits):
                raise Failed("no answer", "A SEARCH block does not match the current text.")
        else:
            # `answer` has already lost a bare fence around all of it.
            text = parse_full_rewrite(reply.answer, self.language) if "```" in reply.text else ""
        if not text.strip():
            raise Failed("no answer", "The answer holds neither SEARCH/REPLACE blocks nor a fenced text.")
        if len(text) > LONGEST_TEXT:
            raise Failed("too large", f"The text has over {LONGEST_TEXT:,} characters.")
        # Control characters could hide code from whoever reads it before trusting it.
        if not text.replace("\r\n", "").replace("\n", "").replace("\t", "").isprintable():
            raise Failed("does not conform", "The text holds control characters.")
        return text.replace("\r\n", "\n").strip() + "\n"


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """OpenEvolve draws from Python's shared generator, which is the caller's too."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
