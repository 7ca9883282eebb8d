"""Searching for a better probe or prompt: with Optuna, or by evolution with an LLM."""

from probeline.verbs import keep_callable

keep_callable(__name__)
