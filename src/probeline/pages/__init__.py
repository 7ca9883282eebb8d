"""Offline pages that show each token's score. Nothing is imported here, so that `--help` needs no torch."""
