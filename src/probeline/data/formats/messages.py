"""A list of turns in any format as messages. OpenAI's chat format and ShareGPT's need no converter."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any

from probeline._util.errors import ProbelineError
from probeline.data.formats import agent_logs, gemini, inspect_ai, langchain, openai_chat, openai_responses
from probeline.data.formats.parts import (
    Piece,
    as_reasoning,
    join_pieces,
    leftovers,
    optional_name,
    read_call,
    read_content,
)
from probeline.data.formats.roles import (
    CALL_KEYS,
    CONTENT_KEYS,
    REASONING_KEYS,
    ROLES,
    SPELLINGS,
    has_speaker_and_content,
    role_of_item,
    speaker_key,
)
from probeline.data.formats.unknown import without
from probeline.data.rows import Message
from probeline.data.values import TOO_DEEP, blank, decoded, fold, plain, show, written

TURN_CONVERTERS = (
    agent_logs.convert_turn,
    langchain.convert_turn,
    gemini.convert_turn,
    inspect_ai.convert_turn,
    openai_chat.convert_turn,
)
"""Each rewrites a turn of its format with OpenAI's keys, keeps the keys it does not know, and leaves others alone."""
MESSAGE_FIELDS = ("name", "tool_call_id", "tools", "sampled_ids")
EMPTY = "the text is empty. Fill it in or remove the row"


def is_message(item: Any) -> bool:
    """Whether an item is one turn of a conversation, in any format."""
    if isinstance(item, Mapping):
        turn = _converted(dict(item))
        return has_speaker_and_content(turn) or role_of_item(turn) is not None
    return isinstance(item, Message) or (hasattr(item, "model_dump") and is_message(item.model_dump()))


def has_known_role(item: Any) -> bool:
    """Whether an item is a message of a user, a model or a tool, and not, say, a comment "from" a reviewer."""
    if not (isinstance(item, dict) and is_message(item)):
        return False
    turn = _converted(item)
    key = speaker_key(turn)
    return key is None or fold(str(turn[key])) in ROLES


def read_messages(cell: Any, system: Any = None, tools: Any = None) -> tuple[Message, ...]:
    """The messages of a text, a turn or a list of turns. `system` and `tools` join the opening system message."""
    return with_system(read_turns(cell), system, tools)


def read_turns(cell: Any) -> list[Message]:
    if isinstance(cell, str) or type(cell) in (int, float):
        return [Message("user", str(cell))]
    if not (isinstance(cell, list) or is_message(cell)):
        raise ProbelineError(f"{show(cell)} is neither text nor a list of messages. Give one of the two")
    turns = cell if isinstance(cell, list) else [cell]
    if all(map(_is_simple, turns)):  # nearly every conversation
        return [Message(ROLES[turn["role"]], turn["content"]) for turn in turns]
    try:
        turns = [_converted(turn if isinstance(turn, dict) else plain(turn)) for turn in turns]
        turns = openai_responses.join_items(agent_logs.join_blocks(turns))
        return [message for turn in turns for message in _messages(turn)]
    except RecursionError:
        raise ProbelineError(TOO_DEEP) from None


def with_system(messages: list[Message], system: Any, tools: Any) -> tuple[Message, ...]:
    """A whole conversation, which must say something apart from its system prompt and tools."""
    if not any(message.text.strip() for message in messages):
        raise ProbelineError(EMPTY)
    if system is None and tools is None:
        return tuple(messages)
    opening, *others = messages if messages[0].role == "system" else [Message("system", ""), *messages]
    given = [message.text for message in _messages({"role": "system", "content": system})]
    content = "\n\n".join(filter(None, [*given, opening.content]))
    definitions = "\n".join(filter(None, [opening.tools, None if tools is None else written(tools)]))
    return (replace(opening, content=content, tools=definitions or None), *others)


def _is_simple(turn: Any) -> bool:
    return (
        type(turn) is dict
        and len(turn) == 2
        and type(turn.get("content")) is str
        and type(turn.get("role")) is str
        and turn["role"] in ROLES
    )


def _converted(turn: Any) -> dict[str, Any]:
    if not isinstance(turn, dict):
        raise ProbelineError(f'{show(turn)} is not a message. Write it as {{"role": ..., "content": ...}}')
    for convert in TURN_CONVERTERS:
        turn = convert(turn)
    return turn


def _messages(turn: dict[str, Any]) -> Iterator[Message]:
    """A turn's messages. It has several if it holds results of tools, each of which is a message of role tool."""
    key = speaker_key(turn)
    if key is None:
        raise ProbelineError(f'a message has no "role", only {show(list(turn))}. Use {", ".join(SPELLINGS)}')
    role = ROLES.get(fold(str(turn[key])))
    if role is None:
        raise ProbelineError(f"a message has the role {show(turn[key])}. Use {', '.join(SPELLINGS)}")
    # Some servers send the same reasoning under two names.
    reasoning = as_reasoning(read_content([turn.get(name) for name in REASONING_KEYS], role))
    pieces: list[Piece] = [*dict.fromkeys(reasoning), *read_content([turn.get(name) for name in CONTENT_KEYS], role)]
    for name in CALL_KEYS:
        if calls := decoded(turn.get(name)):
            pieces += (piece for call in (calls if isinstance(calls, list) else [calls]) for piece in read_call(call))
    pieces += leftovers(without(turn, key, *REASONING_KEYS, *CONTENT_KEYS, *CALL_KEYS, *MESSAGE_FIELDS))
    if not pieces and not has_speaker_and_content(turn) and blank(turn.get("tools")):
        raise ProbelineError(f'a message has no "content", only {show(list(turn))}. Put its text there')

    fields = _fields(turn)
    runs = [(are_results, list(run)) for are_results, run in groupby(pieces, lambda p: isinstance(p, Message))]
    if all(are_results for are_results, _ in runs) and (not runs or fields["name"] or fields["tools"]):
        if role == "tool" and runs and not fields["tools"]:
            runs = [(True, [_named(piece, fields) for piece in pieces])]
        else:
            runs.append((False, []))
    for are_results, run in runs:
        if are_results:
            yield from (result for result in run if isinstance(result, Message))
        else:
            yield join_pieces(role, run, **fields)
            fields = {"name": fields["name"]}


def _named(result: Any, fields: dict[str, Any]) -> Message:
    """A result inside a tool's message that has a name of its own."""
    name = " ".join(dict.fromkeys(filter(None, [fields["name"], result.name])))
    return replace(result, name=name, call_id=result.call_id or fields["call_id"])


def _fields(turn: dict[str, Any]) -> dict[str, Any]:
    ids = turn.get("sampled_ids") or []
    if not isinstance(ids, list) or any(type(token) is not int for token in ids):
        raise ProbelineError(f"a message has the sampled_ids {show(ids)}. Give a list of token ids")
    return {
        "name": optional_name(turn.get("name")),
        "call_id": optional_name(turn.get("tool_call_id")),
        "tools": None if blank(turn.get("tools")) else written(turn["tools"]),
        "sampled_ids": tuple(ids),
    }
