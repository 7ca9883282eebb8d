"""A row's `marks` cell: character spans in its messages."""

import sys
from collections.abc import Sequence
from typing import Any

from probeline._util.errors import ProbelineError
from probeline.data.rows import Mark, Message
from probeline.data.values import fold, show

SHAPE = '{"start": 0, "end": 12}, with "message" and "weight" if need be'


def is_spans(cell: Any) -> bool:
    """Whether a column called "marks" holds spans. It may as well hold pupils' marks."""
    return isinstance(cell, list) and all(isinstance(item, dict) for item in cell)


def responses(messages: Sequence[Message]) -> list[int]:
    """The positions of the assistant's messages. A row with none is all response."""
    return [at for at, message in enumerate(messages) if message.role == "assistant"] or list(range(len(messages)))


def read_mark(span: dict[str, Any], messages: Sequence[Message]) -> Mark:
    """One checked span. Without "message", it lies in the last response."""
    # Arrow gives every object the keys of all the others, set to None.
    span = {fold(key): value for key, value in span.items() if value is not None}
    if not {"start", "end"} <= span.keys() <= {"message", "start", "end", "weight"} or not messages:
        raise ProbelineError(f"{show(span)} is not a span of text. Write it as {SHAPE}")
    message, start, end = span.get("message", responses(messages)[-1]), span["start"], span["end"]
    if any(type(number) not in (int, float) or number % 1 for number in (message, start, end)):
        raise ProbelineError(f"the span {show(span)} needs whole numbers")
    if not 0 <= message < len(messages):
        raise ProbelineError(f"a span lies in message {message}, but the messages are 0 to {len(messages) - 1}")
    length = len(messages[int(message)].text)
    if not 0 <= start < end <= length:
        raise ProbelineError(
            f"the span {start} to {end} does not lie in message {message}, which has {length:,} characters. "
            "Count characters from 0, and not bytes"
        )
    return Mark(int(message), int(start), int(end), read_weight(span.get("weight", 1.0)))


def read_weight(weight: Any) -> float:
    if type(weight) not in (int, float) or not 0 < weight <= sys.float_info.max:
        raise ProbelineError(f"a mark has the weight {show(weight)}. Give a number above 0")
    return float(weight)
