"""OpenAI-compatible servers with probes inside.

`session` holds the life of a request and the interface that an engine implements. Each folder is one engine.
"""
