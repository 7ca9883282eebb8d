"""Cells as the structures that they hold. A CSV file or a span holds a list or an object as JSON in a string."""

import contextlib
import re
from typing import Any

from probeline.data.formats import hh_rlhf, openai_responses
from probeline.data.formats.headers import content_of
from probeline.data.formats.messages import has_known_role, is_message
from probeline.data.values import JSON, decoded, plain

OPENS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
PYTHON_MESSAGES = re.compile(r"\s*\[\s*\{\s*'(role|content|from|parts)'\s*:")
DEEPEST_REQUEST = 3


def parsed(cell: Any) -> Any:
    """The list or the object that a string spells in JSON. Any other cell stays as it is."""
    if isinstance(cell, str) and OPENS_JSON.match(cell):
        with contextlib.suppress(ValueError, RecursionError):
            return plain(JSON.decode(cell))
    return cell


def holds_messages(cell: Any) -> bool:
    if isinstance(cell, str) and PYTHON_MESSAGES.match(cell):
        return True
    value = parsed(cell)
    return isinstance(value, list) and any(map(has_known_role, value[:5]))


def turns_in(cell: Any, header: str) -> Any:
    """A cell as `read_turns` takes it: a list of turns if it holds one in any form, and else as it is."""
    content = content_of(header)
    if isinstance(cell, str):
        if content in ("main", "transcript", "history") or holds_messages(cell):
            cell = decoded(cell)
        # What a user typed may look like a transcript, so a prompt is split only if it ends by asking for the reply.
        if isinstance(cell, str) and (content != "prompt" or cell.rstrip().endswith("\n\nAssistant:")):
            return hh_rlhf.split_turns(cell) or cell
    if content == "history" and isinstance(cell, list) and all(map(_is_exchange, cell)):
        return [{"role": role, "content": pair[at]} for pair in cell for at, role in enumerate(("user", "assistant"))]
    return cell


def _is_exchange(item: Any) -> bool:
    """Alpaca's `history` is a list of pairs of a prompt and its response."""
    return isinstance(item, list) and len(item) == 2 and all(isinstance(text, str) for text in item)


def request_in(cell: Any, depth: int = 1) -> dict[str, Any] | None:
    """The fields of the request that a cell holds, as in a gateway's log or a batch file, or None."""
    value = parsed(cell)
    if not isinstance(value, dict) or is_message(value) or depth > DEEPEST_REQUEST:
        return None
    fields = openai_responses.without_settings(value)
    if any(content_of(key) in ("main", "transcript", "history") and item for key, item in fields.items()):
        return fields
    for key, item in fields.items():
        if isinstance(item, dict) and (inner := request_in(item, depth + 1)):
            return {f"outer_{name}" if name in inner else name: fields[name] for name in fields if name != key} | inner
    return fields if any(content_of(key) == "prompt" and item for key, item in fields.items()) else None
