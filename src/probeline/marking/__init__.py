"""Marks: the spans of a conversation that show a concept."""

from probeline.marking.tokens import token_weights

__all__ = ["token_weights"]
