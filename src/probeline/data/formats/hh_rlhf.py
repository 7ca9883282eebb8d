"""Whole conversations in one string, as in HH-RLHF: "Human: ...", an empty line, "Assistant: ..."."""

import re

SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")


def split_turns(text: str) -> list[dict[str, str]] | None:
    """The turns, or None for any other text. A last "Assistant:" with nothing after it is a prompt for the reply."""
    if not text.lstrip().startswith("Human:") or "\n\nAssistant:" not in text:
        return None
    _, *pieces = SPEAKER.split(text)
    turns = [{"role": who.lower(), "content": said} for who, said in zip(pieces[::2], pieces[1::2], strict=True)]
    return turns if turns[-1]["content"].strip() else turns[:-1]
