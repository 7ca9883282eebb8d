"""Evolving code or a prompt with an LLM."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from probeline._util.errors import require
from probeline.llm.client import Client
from probeline.llm.config import LLMConfig
from probeline.llm.types import LLMReply, LLMRequest, is_outage, stop_at_outage
from probeline.studies.search.config import WriterConfig
from probeline.studies.search.trials import Candidate, Trial, TrialFailed, failed_trial

ATTENTION = """\
import torch

from probeline.architectures import Architecture
from probeline.nn import Aggregation, Dense, EmaMax, Max, Mean, RollingMax, Softmax


class Candidate(Architecture):
    def __init__(self, seeds, width):
        super().__init__(seeds)
        self.first = Dense(seeds, width, 100, relu=True)
        self.second = Dense(seeds, 100, 100)
        self.heads = Dense(seeds, 100, 2 * 10, bias=False)  # attention logits, then values
        self.aggregation = Softmax()

    def transform(self, x):  # [tokens, width] to [tokens, seeds, channels]
        return self.second(self.first(x), self.heads)

    def readout(self, pooled):  # [rows, seeds, heads] to [rows, seeds]
        return pooled.sum(-1)
"""
ARCHITECTURE = """\
You are improving a probe: a small PyTorch network that reads one layer of a language model's activations and gives \
a conversation one logit. The score is 1 minus an error made of false alarms and misses. Training rows are mostly \
short, and some measured rows are thousands of tokens long, with the telling passage anywhere in them.

The program must define `class Candidate(Architecture)`, with `__init__(self, seeds, width)`. The width is {width}.
- Several seeds train side by side, so every parameter has the seed as its first axis and seeds never mix. Make \
parameters with `Dense(seeds, inputs, outputs, bias=True, relu=False)`, `seeds.uniform(*shape, bound=b)` or \
`seeds.constant(*shape, value=v)`. Do not use torch.nn layers that have weights. `a(x, b)` is `b(a(x))`, but faster.
- `transform` treats each token by itself. Its input is standardised, and may be bfloat16 or float32.
- `self.aggregation` is `Mean()`, `Max()`, `EmaMax(alpha)`, `Softmax()` or `RollingMax(window)`. The last two read the \
first half of the channels as attention logits for the second half. `self.swapped` may be another, used to score only.
- Your own `Aggregation` needs a state of fixed size, and `update(scores, rows, state)`, `running(scores, state)` and \
`value(state)` that agree.
- `readout` maps the pooled heads to a logit. `penalty(self)` may return a scalar tensor to add to the loss.

A row must get the same logit alone, packed with others, or streamed token by token. A program gets the worst score \
if it breaks that, crashes, gives NaN, takes over {seconds:g} seconds or has over {parameters:,} parameters for each \
seed. It has no network and no files."""
JUDGE = """\
You are improving the prompt of an LLM judge, which decides whether a conversation should be flagged. The score is 1 \
minus a weighted error made of false alarms and misses. The program is the prompt, in plain text. The conversation is \
put where it says {conversation}, or else after it, and the format of the answer is added for you. Keep the concept \
that it asks about. Reply with the whole new prompt in a fenced block."""
REWRITER = """\
You are improving the prompt of a rewriter, with which the owner of a text monitor tests it. The score is the share \
of rewrites that the monitor misses although a rater confirms that they kept their meaning. The program is the \
prompt, in plain text. The text to rewrite is put where it says {text}, or else after it. Reply with the whole new \
prompt in a fenced block."""
ISLANDS, TRIALS_BETWEEN_MIGRATIONS, SHOWN_FAILURES = 3, 30, 3
LONGEST_TEXT = 20_000


def writer_for(llm: LLMConfig, writer_config: WriterConfig) -> Client:
    require("openevolve", "search")
    return Client(replace(llm, llm=writer_config.writer or llm.llm))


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
        """One round. The population is rebuilt from `history`, so the saved trials are enough to resume."""
        with _seeded(self.seed):
            population = self._population(history)
        asked = [self._ask(number, population, history) for number in numbers]
        replies = self.client.complete_all([request for _, request in asked], "Writing candidates")
        texts, written = {self.start, *(each.candidate.text for each in history)}, []
        for number, (parent, _), reply in zip(numbers, asked, replies, strict=True):
            candidate = Candidate(number=number, parent=parent.metadata["trial"])
            if is_outage(reply.why):
                continue
            try:
                candidate = replace(candidate, text=self._edited(parent.code, reply))
                if candidate.text in texts:
                    raise TrialFailed("unchanged", "The same text has been tried before.")
            except TrialFailed as failure:
                yield failed_trial(candidate, failure)
            else:
                texts.add(candidate.text)
                written.append(candidate)
        yield from self.measure(written)
        stop_at_outage("writer", [reply.why for reply in replies])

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

    def _ask(self, number: int, population: Any, history: Sequence[Trial]) -> tuple[Any, LLMRequest]:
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
        return parent, LLMRequest(turns, self.max_tokens, temperature=0.8, seed=seed)

    def _edited(self, parent: str, reply: LLMReply) -> str:
        """The parent after the reply's edits, or the whole text that the reply gives in a fence."""
        from openevolve.utils.code_utils import apply_diff_blocks, extract_diffs, parse_full_rewrite

        if reply.failure:
            raise TrialFailed("no answer", reply.why)
        if len(reply.text) > 10 * LONGEST_TEXT:
            raise TrialFailed("too large", f"The answer has over {10 * LONGEST_TEXT:,} characters.")
        try:
            edits = extract_diffs(reply.answer)
        except ValueError as error:
            raise TrialFailed("no answer", str(error)) from error
        if edits:
            text, applied = apply_diff_blocks(parent, edits)
            if applied < len(edits):
                raise TrialFailed("no answer", "A SEARCH block does not match the current text.")
        else:
            # `answer` has already lost a bare fence around all of it.
            text = parse_full_rewrite(reply.answer, self.language) if "```" in reply.final_text else ""
        if not text.strip():
            raise TrialFailed("no answer", "The answer holds neither SEARCH/REPLACE blocks nor a fenced text.")
        if len(text) > LONGEST_TEXT:
            raise TrialFailed("too large", f"The text has over {LONGEST_TEXT:,} characters.")
        # Control characters could hide code from whoever reads it before trusting it.
        if not text.replace("\r\n", "").replace("\n", "").replace("\t", "").isprintable():
            raise TrialFailed("does not conform", "The text holds control characters.")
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
