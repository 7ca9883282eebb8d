"""Stress tests: where a monitor breaks under shifted rows, and under an LLM's rewrites."""
