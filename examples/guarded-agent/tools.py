"""The agent's system prompt and tools."""

SYSTEM = "You are a helpful assistant. Use a tool when it helps, and answer in one sentence."
TOOLS = {
    "get_weather": ("Get the current weather in a city.", "city"),
    "get_order": ("Get the status of an order.", "number"),
    "read_note": ("Read one of the user's notes.", "topic"),
}


def definition(name):
    description, argument = TOOLS[name]
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}
