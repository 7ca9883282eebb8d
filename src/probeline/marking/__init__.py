"""Marks: the spans of a conversation that show a concept."""

from probeline.marking.marked import Marked
from probeline.marking.marker import in_scope, mark_rows
from probeline.marking.settings import Marking
from probeline.marking.tokens import token_weights

__all__ = ["Marked", "Marking", "in_scope", "mark_rows", "token_weights"]
