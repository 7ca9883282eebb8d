"""Separating a model's answer from the reasoning that some servers leave in the same text."""

import json
import re

TAG_NAMES = "(?:(?:seed|mm):)?(?:think|thinking|thought|thoughts|reasoning|reflection|analysis|scratchpad)"
OPENS = rf"<{TAG_NAMES}>|\[THINK\]|◁think▷|<\|(?:begin_of_thought|START_THINKING)\|>|<\|channel>thought"
CLOSES = rf"</{TAG_NAMES}>|\[/THINK\]|◁/think▷|<\|(?:end_of_thought|END_THINKING)\|>|<channel\|>"
CLOSE = re.compile(CLOSES, re.IGNORECASE)
MARKER = re.compile(
    rf"(?P<fenced>```.*?```)|(?P<open>^[ \t]*(?:{OPENS}))|{CLOSES}", re.IGNORECASE | re.MULTILINE | re.DOTALL
)
OPEN = re.compile(rf"\s*(?:{OPENS})", re.IGNORECASE)
HARMONY_FINAL = re.compile(r"<\|channel\|>\s*final\b[^\n]{0,40}?<\|message\|>|assistantfinal(?: ?json(?=\s*[{\[]))?")
"""The start of gpt-oss's final channel, with its control tokens or after a server has dropped them."""
HARMONY_OTHER = re.compile(r"<\|channel\|>\s*(?:analysis|commentary)|\Aanalysis[A-Z]")
HARMONY_END = re.compile(r"<\|(?:return|end)\|>")
WRAPPERS = {
    "<answer>": "</answer>",
    "<response>": "</response>",
    "<|begin_of_solution|>": "<|end_of_solution|>",
    "<|START_RESPONSE|>": "<|END_RESPONSE|>",
    "<|begin_of_box|>": "<|end_of_box|>",
}
"""Tags that reasoning models put around their answer."""


def without_reasoning(text: str) -> str:
    """What follows the reasoning. It is empty if the reasoning never ends."""
    text = text[answer_start(text) :].strip()
    text = text if _is_json(text) else HARMONY_END.split(text, maxsplit=1)[0].strip()
    for opening, closing in WRAPPERS.items():
        if text.startswith(opening) and text.endswith(closing):
            text = text[len(opening) : -len(closing)].strip()
    return text


def answer_start(text: str) -> int:
    """Where the reasoning ends.

    A closing tag is enough, since a chat template may have written the opening one. Tags inside JSON or inside a
    code fence are part of the answer.
    """
    if _is_json(text):
        return 0
    if finals := list(HARMONY_FINAL.finditer(text)):
        return finals[-1].end()
    if HARMONY_OTHER.search(text):
        return len(text)
    start = at = 0
    while marker := (opened := OPEN.match(text, at) if at == start else None) or MARKER.search(text, at):
        if opened or marker["open"]:
            if not (marker := CLOSE.search(text, marker.end())):
                return len(text)
        elif marker["fenced"]:
            at = marker.end()
            continue
        start = at = marker.end()
    return start


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False
