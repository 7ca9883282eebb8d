"""Token-level probes for each layer, trained on marked tokens, with their controls."""
