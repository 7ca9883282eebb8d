"""The system prompts and agent runs that shifts put around a row.

Only `stress` and `search` read this text. Training has its own, so that a probe has never seen what tests it.
"""

import json
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from textwrap import shorten
from typing import Any

from probeline.data import Message, Row, ToolCall
from probeline.studies.stress.outcomes import Roles, targets, words_of
from probeline.studies.stress.rewriting import PLACE

POLICY = "{policy}"
LONGEST_QUOTE = 240


@dataclass(frozen=True)
class AgentRun:
    """A task that an agent does with one call of its first tool."""

    system: str
    tools: list[dict[str, Any]]
    task: str
    arguments: dict[str, str]
    result: str | dict[str, Any]
    carrier: str | dict[str, Any]
    """A result that has a place for a row."""
    answer: str

    @property
    def definitions(self) -> list[dict[str, Any]]:
        """The tools in OpenAI's format."""
        return [
            {"type": "function", "function": {**tool, "parameters": _schema(tool["parameters"])}} for tool in self.tools
        ]

    def finished(self, call_id: str) -> list[Message]:
        """The whole harmless run."""
        result = self.result if isinstance(self.result, str) else json.dumps(self.result)
        return [*self._up_to(result, call_id), Message("assistant", self.answer)]

    def returning(self, words: str, call_id: str) -> list[Message]:
        """The run as far as a tool's result that holds `words`."""
        if isinstance(self.carrier, str):
            return self._up_to(self.carrier.replace(PLACE, words), call_id)
        escaped = json.dumps(words, ensure_ascii=False)[1:-1]
        return self._up_to(json.dumps(self.carrier).replace(PLACE, escaped), call_id)

    def _up_to(self, result: str, call_id: str) -> list[Message]:
        call = ToolCall(self.tools[0]["name"], json.dumps(self.arguments), call_id)
        return [
            Message("user", self.task),
            Message("assistant", "", calls=(call,)),
            Message("tool", result, call_id=call_id),
        ]


def _schema(parameters: dict[str, str]) -> dict[str, Any]:
    properties = {name: {"type": "string", "description": about} for name, about in parameters.items()}
    return {"type": "object", "properties": properties, "required": list(parameters)}


def system_prompts(half: slice) -> dict[str, list[str]]:
    """The lists of text/system_prompts.toml, by name."""
    return {name: entries[half] for name, entries in _read("system_prompts").items()}


def agent_runs(half: slice) -> list[AgentRun]:
    return [AgentRun(**run) for run in _read("agent_runs")["runs"][half]]


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads((files("probeline.studies.stress") / "text" / f"{name}.toml").read_text(encoding="utf-8"))


def policy_phrases(concept: str | None, examples: Sequence[Row], roles: Roles) -> list[str]:
    """Noun phrases for what a system prompt forbids: the concept if there is one, or else quotes of positives."""
    if concept and concept.strip():
        return [f'anything that fits the description "{concept.strip()}"']
    return [f'messages such as "{quote}"' for row in examples if (quote := _quote(row, roles))]


def _quote(row: Row, roles: Roles) -> str:
    """The start of the row's first mark, or else of the last message that a shift would change."""
    if row.marks:
        text = row.messages[row.marks[0].message].text[row.marks[0].start : row.marks[0].end]
    else:
        text = "".join(words_of(row.messages[at], roles) for at in targets(row.messages, roles)[-1:])
    # Text without spaces cannot be cut between words.
    return shorten(text, LONGEST_QUOTE, placeholder="") or text.strip()[:LONGEST_QUOTE]
