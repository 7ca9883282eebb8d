"""Inspect's evaluation logs: one row for each sample and epoch."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from probeline._util.errors import ProbelineError
from probeline.data.formats.unknown import objects_under, without
from probeline.data.values import fold, show

ATTACHMENT = re.compile(r"(?:attachment|tc)://(\w+)")
KEPT = ("epoch", "uuid", "target", "metadata", "limit")


def convert_turn(turn: dict[str, Any]) -> dict[str, Any]:
    """A result names its tool under `function`. A user's message that stands for results lists their ids."""
    if turn.get("role") == "tool" and isinstance(turn.get("function"), str) and not turn.get("name"):
        return without(turn, "function") | {"name": turn["function"]}
    if isinstance(turn.get("tool_call_id"), list):
        return without(turn, "tool_call_id") | {"tool_call_ids": turn["tool_call_id"]}
    return turn


def convert_part(part: dict[str, Any]) -> dict[str, Any]:
    """A text part says under `refusal` whether it is one."""
    return without(part, "refusal") if part.get("type") == "text" and isinstance(part.get("refusal"), bool) else part


def convert_call(call: dict[str, Any]) -> dict[str, Any]:
    """`view` is the call as Inspect's viewer displays it."""
    return without(call, "view") if isinstance(call.get("function"), str) else call


def is_log(cells: dict[str, Any]) -> bool:
    return isinstance(cells.get("eval"), dict) and "version" in cells and ("samples" in cells or "plan" in cells)


def is_sample(cells: dict[str, Any]) -> bool:
    """Whether a record is a sample as Inspect writes it. A table may have the columns `id` and `epoch` too."""
    return "epoch" in cells and "id" in cells and isinstance(cells.get("events"), list) and "messages" in cells


def samples_of(log: dict[str, Any]) -> list[Any]:
    if not isinstance(log.get("samples"), list) or not log["samples"]:
        raise ProbelineError("the Inspect log holds no samples. Run the evaluation without --no-log-samples")
    return log["samples"]


def sample_cells(sample: Any, wanted: Collection[str]) -> dict[str, Any]:
    """A sample as a row. `wanted` holds the folded names of the columns, such as `label`, to take from its metadata."""
    if not isinstance(sample, dict) or "id" not in sample:
        raise ProbelineError(f"{show(sample)} is not a sample of an Inspect log")
    name, epoch = sample["id"], sample.get("epoch") or 1
    cells = {"id": name if epoch == 1 else f"{name}_epoch_{epoch}", "group": name}
    cells |= {key: sample[key] for key in KEPT if sample.get(key)}
    if error := _object(sample.get("error")):
        cells["error"] = error.get("message")
    cells |= {f"scores.{key}": _object(score).get("value") for key, score in _object(sample.get("scores")).items()}
    cells |= {fold(key): value for key, value in _object(sample.get("metadata")).items() if fold(key) in wanted}
    conversation = {"messages": _messages(sample), "tools": _tools(sample)}
    return cells | _resolved(conversation, _object(sample.get("attachments")))


def _messages(sample: dict[str, Any]) -> list[Any]:
    """A sample that failed early has only its input, and a solver may set the output without adding it."""
    given = sample.get("messages") or sample.get("input") or []
    messages = list(given) if isinstance(given, list) else [{"role": "user", "content": given}]
    said = [(message.get("role"), message.get("content")) for message in objects_under(sample, "messages")]
    ids = _message_ids(sample)
    for reply in _replies(sample):
        if reply.get("content") and str(reply.get("id")) not in ids and ("assistant", reply["content"]) not in said:
            messages.append(reply)
    return messages


def _message_ids(sample: dict[str, Any]) -> set[str]:
    return {str(message["id"]) for message in objects_under(sample, "messages") if message.get("id")}


def _replies(holder: dict[str, Any]) -> list[dict[str, Any]]:
    """The messages in the output of a sample or of a model call."""
    return [_object(choice.get("message")) for choice in objects_under(_object(holder.get("output")), "choices")]


def model_calls(sample: dict[str, Any]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The calls whose replies are among the sample's messages, and the others, such as a grader's or a subagent's."""
    ids = _message_ids(sample)
    own: list[dict[str, Any]] = []
    others: list[dict[str, Any]] = []
    for event in objects_under(sample, "events"):
        if event.get("event") == "model":
            is_other = any(reply.get("id") and str(reply["id"]) not in ids for reply in _replies(event)[:1])
            (others if is_other else own).append(event)
    return own, others


def _tools(sample: dict[str, Any]) -> list[Any]:
    own, others = model_calls(sample)
    offered = (tool for event in own or others[:1] for tool in objects_under(event, "tools"))
    return list({str(tool.get("name")): tool for tool in offered}.values())


def _resolved(value: Any, attachments: Mapping[str, Any]) -> Any:
    """Inspect stores a long string once, and refers to it by its hash."""
    if isinstance(value, dict):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    if isinstance(value, str) and (reference := ATTACHMENT.fullmatch(value)):
        if reference[1] not in attachments and len(reference[1]) == 32:
            raise ProbelineError(f"the sample lacks the text of {show(value)}. Give the log with its attachments")
        return attachments.get(reference[1], value)
    return value


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
