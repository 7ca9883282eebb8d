"""From rows to activations: tokenising, running the model, and the store."""
