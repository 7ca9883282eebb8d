"""Marks: the spans of a conversation that show a concept."""
