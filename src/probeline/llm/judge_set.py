"""Several judges: every named LLM with every question."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from probeline._util.errors import ProbelineError
from probeline._util.options import parse_options
from probeline.data import Row
from probeline.llm.client import Client
from probeline.llm.config import LLMConfig
from probeline.llm.judge import Judge, JudgeVerdict
from probeline.llm.question import JudgeConfig, Question
from probeline.llm.types import TOLERATED_OUTAGES, stop_at_outage

SEVERAL = ("llm", "endpoint", "key_variable", "prompt", "concept")
"""The options that may be lists."""


@dataclass(frozen=True)
class JudgeSet:
    llms: Sequence[LLMConfig]
    questions: Sequence[JudgeConfig]
    named: bool
    """Whether the user has asked for a judge at all."""

    @classmethod
    def take(cls, options: dict[str, Any]) -> "JudgeSet":
        """Take the fields of `LLMConfig` and `JudgeConfig` out of `options`."""
        own = {each.name for each in (*fields(LLMConfig), *fields(JudgeConfig))}
        given = {name: options.pop(name) for name in own & options.keys()}
        lists = {name: _listed(given.pop(name, None)) for name in SEVERAL}
        models, endpoints, keys, prompts, concepts = lists.values()
        count = max(len(models), len(endpoints), 1)
        if any(len(each) not in (0, 1, count) for each in (models, endpoints, keys)):
            raise ProbelineError("Give --endpoint and --key-variable once, or once for each --llm.")
        if len(set(endpoints)) > 1 and (len(keys) == 1 or os.environ.get("PROBELINE_API_KEY")):
            raise ProbelineError(
                "One key would go to several endpoints. Unset PROBELINE_API_KEY, and give one --key-variable for "
                "each endpoint, or '' for one that needs no key."
            )
        llm, config = parse_options(given, LLMConfig, JudgeConfig)
        unset: list[Any] = [None]
        entries = zip(*(((each or unset) * count)[:count] for each in (models, endpoints, keys)), strict=True)
        questions = [replace(config, prompt=Path(each)) for each in prompts]
        questions += [replace(config, concept=each) for each in concepts]
        return cls(
            [replace(llm, llm=model, endpoint=endpoint, key_variable=key) for model, endpoint, key in entries],
            questions or [config],
            named=any(lists.values()),
        )

    def judges(self, question: Question | None = None, llm: str | None = None) -> dict[str, Judge]:
        """The judges by name. `question` and `llm` stand in for what the user left out."""
        asked = [(_title(each), each.question(question)) for each in self.questions]
        # A probe file may name the model at the user's endpoint, and never one to download and run.
        clients = [Client(replace(each, llm=each.llm or (llm if each.endpoint else None))) for each in self.llms]
        entries = [
            (f"{client.name}: {title}" if len(asked) > 1 else client.name, Judge(client, question))
            for client in clients
            for title, question in asked
        ]
        uses = Counter(name for name, _ in entries)
        return {name if uses[name] == 1 else f"{name} ({at})": judge for at, (name, judge) in enumerate(entries, 1)}


def _listed(value: Any) -> list[str]:
    return [str(each) for each in (value if isinstance(value, list | tuple) else [value]) if each is not None]


def _title(config: JudgeConfig) -> str:
    return config.prompt.stem if config.prompt else str(config.concept)


def verdicts_on(rows: list[Row], judges: dict[str, Judge], *, measured: bool = True) -> dict[str, list[JudgeVerdict]]:
    """Each judge's verdict on each row. If errors are to be `measured` on them, an outage on most rows raises."""
    if judges and not any(row.text for row in rows):
        raise ProbelineError("A judge reads text, and these rows have none. Give the rows themselves.")
    verdicts = {}
    for name, judge in judges.items():
        verdicts[name] = judge.ask_all(rows)
        if measured:
            stop_at_outage(f"judge {judge.client.name}", [each.reason for each in verdicts[name]], TOLERATED_OUTAGES)
    return verdicts
