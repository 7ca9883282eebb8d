"""Anthropic's Messages API. Its `text`, `thinking`, `tool_use` and `tool_result` blocks need no conversion."""

from typing import Any

from probeline.data.formats.unknown import kind_of, without


def convert_part(part: dict[str, Any]) -> dict[str, Any]:
    """The result of a server tool is the provider's record, with ciphertext in it, so only its text is read."""
    kind = kind_of(part)
    if kind.endswith("_tool_result") and kind != "mcp_tool_result" and isinstance(part.get("content"), list | dict):
        return without(part, "content") | {"server_tool_content": part["content"]}
    if kind == "search_result" and "source" in part:  # its source is shown to the model, and is no bookkeeping
        return without(part, "source") | {"address": part["source"]}
    return part
