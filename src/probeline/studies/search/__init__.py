"""Searching for a better probe or prompt: with Optuna, or by evolution with an LLM."""
