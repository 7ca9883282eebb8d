"""The one LLM client, for an OpenAI-compatible endpoint or a local model, and the judge that uses it."""
