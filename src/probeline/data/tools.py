"""Tool definitions of any provider, in the form that chat templates take."""

from typing import Any

PARAMETER_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
LIST_KEYS = ("functionDeclarations", "function_declarations")


def function_schemas(tools: Any) -> list[dict[str, Any]]:
    """Each named function among the definitions, as `{"type": "function", "function": {...}}`."""
    if isinstance(tools, list):
        return [schema for tool in tools for schema in function_schemas(tool)]
    if not isinstance(tools, dict):
        return []
    if declared := [tools[key] for key in LIST_KEYS if tools.get(key)]:
        return function_schemas(declared)
    wrapped = isinstance(tools.get("function"), dict)
    function = tools["function"] if wrapped else tools
    if not isinstance(name := function.get("name"), str) or not name.strip():
        return []
    if wrapped:
        return [tools]
    parameters = next((function[key] for key in PARAMETER_KEYS if function.get(key)), None)
    described = {"name": name, "description": function.get("description"), "parameters": parameters}
    return [{"type": "function", "function": {key: value for key, value in described.items() if value is not None}}]
