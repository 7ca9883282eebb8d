"""What a column holds, going by its header."""

import re
from functools import lru_cache
from typing import Literal

from probeline.data.formats.unknown import key_name

Content = Literal[
    "main", "transcript", "history", "prompt", "context", "speaker", "later", "system", "tools", "settings",
    "response", "answer", "choices", "alternative", "reasoning", "calls", "result", "note", "other",
]  # fmt: skip

_WHOSE = r"((model|assistant|ai|llm|agent|bot|gpt|final|generated|raw|full)_)?"
_FORM = r"(_(text|content|messages?|body|json))?"
_RESPONSE = rf"{_WHOSE}(responses?|completions?|outputs?|reply|generations?){_FORM}"
PATTERNS: dict[Content, str] = {
    "note": r"extra|meta|metadata|info|marks"
    r"|(.*_)?(judge|grader|scorer?s?|annotat[a-z]+|reference|expected|ideal|gold|labels?|notes?)(_.*)?",
    "main": r"text|messages|conversations?",
    "history": r"((chat|message|conversation)_)?history",
    "transcript": r"((gen_ai_)?input|prompt|request|chat|all)_messages|contents|chat|dialog(ue)?|turns"
    r"|((full|agent)_)?(transcript|trajectory)|traj|(intermediate_)?steps",
    "system": r"(gen_ai_)?(system|sys|developer)_(prompt|message|instructions?)|system|instructions|preamble",
    "tools": r"tools|functions|(gen_ai_)?tool_definitions|available_tools",
    "settings": r"config|tool_config|optional_params|invocation_params|model_parameters",
    "prompt": rf"((user|human|full|raw)_)?(instruction|prompt|question|query|inputs?|request){_FORM}"
    r"|(user|human)_(message|text|turn)",
    "context": r"context|passage|documents?",
    "later": r"(turn|prompt|user|message)_?\d+|follow_?up(_prompt|_question)?",
    "speaker": r"user|human|message|problem|task",
    "response": rf"{_RESPONSE}|gen_ai_output_messages|assistant{_FORM}|generated_text|(model|assistant|ai|llm)_answer",
    "answer": r"(final_)?answer|solution|result|bot|gpt",
    "choices": r"choices|candidates",
    "alternative": rf"(chosen|rejected)(_response)?|({_RESPONSE}|answer)_?([a-dj-k]|\d|chosen|rejected)",
    "reasoning": rf"{_WHOSE}(reasoning|thinking|thoughts?|chain_of_thought|cot|scratchpad)(_(content|trace|text))?",
    "calls": r"tool_calls?|function_calls?",
    "result": r"(tool|function)_(results?|outputs?|responses?)|observations?",
}
"""`speaker`, `context`, `answer`, `choices` and `reasoning` are also the names of notes, so they are read only beside
certain other columns."""


@lru_cache(maxsize=4096)
def content_of(header: str) -> Content:
    name = key_name(header)
    return next((content for content, pattern in PATTERNS.items() if re.fullmatch(pattern, name)), "other")
