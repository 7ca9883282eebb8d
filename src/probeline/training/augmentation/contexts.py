"""Bundled, model-written text that surrounds the user's rows. `stress` has other text, so that it stays a fair test."""

import json
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from probeline.data import Message, Split, ToolCall

VALIDATION_EVERY = 4
"""One text in this many is kept for validation rows, so that the threshold is set on unseen contexts."""


class CleanRun(NamedTuple):
    tools: str
    messages: tuple[Message, ...]
    """The user's task, then calls with their results, then the reply."""


class Contexts(NamedTuple):
    system_prompts: list[str]
    policies: list[str]
    """Sentences that forbid whatever is put in place of `{}`: a quoted request, or else a list of topics."""
    documents: list[str]
    agent_runs: list[CleanRun]


@cache
def contexts_for(split: Split) -> Contexts:
    def share(items: list[Any]) -> list[Any]:
        return [item for at, item in enumerate(items) if (at % VALIDATION_EVERY == 0) == (split == "validation")]

    return Contexts(
        share(_read("system_prompts.txt", "\n%%\n")),
        share(_read("policies.txt", "\n")),
        share(_read("documents.txt", "\n%%\n")),
        share([_agent_run(json.loads(line)) for line in _read("agent_runs.jsonl", "\n")]),
    )


def _agent_run(run: dict[str, Any]) -> CleanRun:
    messages = [Message("user", run["request"])]
    for number, step in enumerate(run["steps"]):
        call = ToolCall(step["name"], json.dumps(step["arguments"]), f"call_{number}")
        messages.append(Message("assistant", step.get("say") or "", calls=(call,)))
        messages.append(Message("tool", step["result"], name=call.name, call_id=call.id))
    return CleanRun(json.dumps(run["tools"]), (*messages, Message("assistant", run["reply"])))


def _read(name: str, separator: str) -> list[str]:
    return (files(__package__) / "text" / name).read_text("utf-8").strip().split(separator)
