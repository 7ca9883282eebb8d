"""Rows that training makes from the user's own, so that a probe holds under system prompts, agents and long input."""
