"""Finding, loading and running a transformers model."""
