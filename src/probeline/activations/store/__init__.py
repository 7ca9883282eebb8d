"""Activations on disk: the store, its shards and the cache."""
